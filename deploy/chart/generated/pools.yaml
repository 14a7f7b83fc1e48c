---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: poolboy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: ResourceProvider
    plural: resourceproviders
    singular: resourceprovider
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Says how to make one Kubernetes object.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
                pattern: ^[a-z0-9A-Z]([a-z0-9A-Z\-._]*[a-z0-9A-Z])?$
          spec:
            type: object
            properties:
              approval:
                description: Hold claims until they are approved.
                type: object
                properties:
                  required:
                    type: boolean
                  pendingMessage:
                    type: string
              claims:
                description: Which claims it takes, and what they may set.
                type: object
                properties:
                  byName:
                    description: Whether a claim may name it. By default, unless it exists only to be linked.
                    type: boolean
                  listed:
                    description: Whether a claim may list it. By default, unless it exists only to be linked.
                    type: boolean
                  maySet:
                    description: Fields of the resource that a claim may set, though they reach beyond it.
                    type: array
                    items:
                      type: string
                      enum:
                      - varSecrets
                      - finalizers
                      - ownerReferences
              default:
                description: Fills the gaps in a listed claim's template, once.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              disableCreation:
                description: Claims wait for a warm handle.
                type: boolean
              healthCheck:
                description: An expression over the resource.
                type: string
              lifespan:
                type: object
                properties:
                  default:
                    description: How long a claim lasts if it names no end.
                    type: string
                  maximum:
                    description: The longest that a claim lasts in all.
                    type: string
                  relativeMaximum:
                    description: How far from now an end may be.
                    type: string
                  unclaimed:
                    description: How long a handle lasts in its pool.
                    type: string
                    pattern: ^[0-9]+[smhd]$
              limits:
                description: How many claims may be bound at once. Further claims wait.
                type: object
                properties:
                  perNamespace:
                    description: The most bound claims in one namespace.
                    type: integer
                    minimum: 0
                  total:
                    description: The most bound claims in all namespaces.
                    type: integer
                    minimum: 0
              linkedResourceProviders:
                description: Providers whose resources come before this one's.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    resourceName:
                      type: string
                    parameterValues:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    when:
                      type: string
                    waitFor:
                      type: string
                    templateVars:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          from:
                            type: string
                        required:
                        - name
                        - from
                  required:
                  - name
              match:
                description: Chooses this provider for a listed template that has these values.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              matchIgnore:
                description: Paths in which a warm handle's template may differ from a claim's.
                type: array
                items:
                  type: string
              override:
                description: Merged over the template. A claim cannot change what it sets.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              parameters:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    required:
                      type: boolean
                    allowUpdate:
                      type: boolean
                    default:
                      type: object
                      properties:
                        template:
                          type: string
                        value:
                          x-kubernetes-preserve-unknown-fields: true
                    validation:
                      type: object
                      properties:
                        openAPIV3Schema:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        checks:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                              check:
                                type: string
                            required:
                            - name
                            - check
              copyOutputs:
                description: Treat each claim of this provider as if it had copyOutputs.
                type: boolean
              readinessCheck:
                description: An expression over the resource.
                type: string
              resourceClaimAnnotations:
                type: object
                additionalProperties:
                  type: string
              resourceClaimLabels:
                type: object
                additionalProperties:
                  type: string
              resourceName:
                description: The name of its own entry.
                type: string
              resourceRequiresClaim:
                description: The resource is made only once its handle is bound.
                type: boolean
              statusSummaryTemplate:
                description: Rendered into the summary of handles and claims.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              template:
                type: object
                properties:
                  definition:
                    description: The resource, rendered with the parameters.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  enable:
                    description: Render default and override too.
                    type: boolean
                  style:
                    type: string
                    enum:
                    - jinja2
              updateFilters:
                description: The paths of an existing resource that may be changed.
                type: array
                items:
                  type: object
                  properties:
                    pathMatch:
                      type: string
                    allowedOps:
                      type: array
                      items:
                        type: string
                  required:
                  - pathMatch
              validation:
                description: Rules for a listed claim's template.
                type: object
                properties:
                  openAPIV3Schema:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  checks:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        check:
                          type: string
                      required:
                      - name
                      - check
              vars:
                description: Variables for templates.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              diffBase:
                type: string
              kopf:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Api Version
      type: string
      jsonPath: .spec.override.apiVersion
    - name: Kind
      type: string
      jsonPath: .spec.override.kind
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
metadata:
  name: resourceproviders.poolboy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: poolboy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: ResourceClaim
    plural: resourceclaims
    singular: resourceclaim
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Takes a warm handle, or has one made.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
                pattern: ^[a-z0-9A-Z]([a-z0-9A-Z\-._]*[a-z0-9A-Z])?$
          spec:
            type: object
            properties:
              provider:
                description: A provider, with values for its parameters.
                type: object
                properties:
                  name:
                    type: string
                  parameterValues:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - name
              resources:
                description: Templates, in place of a provider.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    provider:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
              autoDelete:
                description: Delete the claim when the expression holds.
                type: object
                properties:
                  when:
                    type: string
              autoDetach:
                description: Delete the resources and keep the claim when the expression holds.
                type: object
                properties:
                  when:
                    type: string
              copyOutputs:
                description: Copy the Secret values of the summary to the Secret that claimants may read.
                type: boolean
              disableCreation:
                description: Wait for a warm handle.
                type: boolean
              lifespan:
                type: object
                properties:
                  start:
                    type: string
                    format: date-time
                  end:
                    type: string
                    format: date-time
          status:
            type: object
            properties:
              approval:
                type: object
                properties:
                  state:
                    type: string
                    enum:
                    - approved
                    - pending
                    - rejected
                  message:
                    type: string
                required:
                - state
              provider:
                type: object
                properties:
                  name:
                    type: string
                  parameterValues:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  validationErrors:
                    type: array
                    items:
                      type: string
                required:
                - name
              outputs:
                type: object
                properties:
                  secretName:
                    type: string
                  key:
                    type: string
                  reason:
                    type: string
                  message:
                    type: string
                  observedInputs:
                    type: string
              resourceHandle:
                type: object
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  detached:
                    type: boolean
              lifespan:
                type: object
                properties:
                  start:
                    type: string
                    format: date-time
                  end:
                    type: string
                    format: date-time
                  firstReady:
                    type: string
                    format: date-time
                  maximum:
                    type: string
                    pattern: ^[0-9]+[smhd]$
                  relativeMaximum:
                    type: string
                    pattern: ^[0-9]+[smhd]$
              resources:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    reference:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                    healthy:
                      type: boolean
                    ready:
                      type: boolean
                    waitingFor:
                      type: string
                      enum:
                      - ResourceClaim
                      - Linked ResourceProvider
                      - Resource Definition
                    provider:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                    state:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    validationError:
                      type: string
              healthy:
                type: boolean
              ready:
                type: boolean
              summary:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              diffBase:
                type: string
              kopf:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Handle
      type: string
      jsonPath: .status.resourceHandle.name
    - name: Provider
      type: string
      jsonPath: .spec.provider.name
    - name: Healthy
      type: boolean
      jsonPath: .status.healthy
    - name: Ready
      type: boolean
      jsonPath: .status.ready
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: resourceclaims.poolboy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: poolboy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: ResourceHandle
    plural: resourcehandles
    singular: resourcehandle
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Owns an ordered list of resources.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
                pattern: ^guid-[a-z0-9\-]*[a-z0-9]$
          spec:
            type: object
            properties:
              provider:
                description: A provider, with values for its parameters.
                type: object
                properties:
                  name:
                    type: string
                  parameterValues:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - name
              resources:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    provider:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - namespace
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    reference:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                  required:
                  - provider
              resourceClaim:
                description: The claim that it is bound to.
                type: object
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - namespace
              resourcePool:
                description: The pool that made it.
                type: object
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - namespace
              lifespan:
                type: object
                properties:
                  default:
                    description: How long a claim lasts if it names no end.
                    type: string
                  maximum:
                    description: The longest that a claim lasts in all.
                    type: string
                  relativeMaximum:
                    description: How far from now an end may be.
                    type: string
                  end:
                    description: When it is deleted.
                    type: string
                    format: date-time
              preferenceScore:
                description: Of two handles that suit a claim, the higher wins.
                type: number
              resourceAnnotations:
                description: Set on the resources.
                type: object
                additionalProperties:
                  type: string
              resourceLabels:
                description: Set on the resources.
                type: object
                additionalProperties:
                  type: string
              vars:
                description: Variables for templates.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              resources:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    reference:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                    healthy:
                      type: boolean
                    ready:
                      type: boolean
                    waitingFor:
                      type: string
                      enum:
                      - ResourceClaim
                      - Linked ResourceProvider
                      - Resource Definition
              removedResources:
                type: array
                items:
                  type: object
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
              healthy:
                type: boolean
              ready:
                type: boolean
              summary:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              diffBase:
                type: string
              kopf:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Provider
      type: string
      jsonPath: .spec.provider.name
    - name: Pool
      type: string
      jsonPath: .spec.resourcePool.name
    - name: Healthy
      type: boolean
      jsonPath: .status.healthy
    - name: Ready
      type: boolean
      jsonPath: .status.ready
    - name: Claim Namespace
      type: string
      jsonPath: .spec.resourceClaim.namespace
    - name: Claim Name
      type: string
      jsonPath: .spec.resourceClaim.name
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: resourcehandles.poolboy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: poolboy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: ResourcePool
    plural: resourcepools
    singular: resourcepool
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Keeps unbound handles warm.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
                pattern: ^[a-z0-9A-Z]([a-z0-9A-Z\-._]*[a-z0-9A-Z])?$
          spec:
            type: object
            properties:
              provider:
                description: A provider, with values for its parameters.
                type: object
                properties:
                  name:
                    type: string
                  parameterValues:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - name
              resources:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    provider:
                      type: object
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - namespace
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - provider
              minAvailable:
                description: How many unbound handles to keep.
                type: integer
                minimum: 0
              maxUnready:
                description: The most unbound handles that may be unready at once.
                type: integer
                minimum: 0
              deleteUnhealthyResourceHandles:
                description: Replace unbound handles that are unhealthy.
                type: boolean
              lifespan:
                type: object
                properties:
                  default:
                    description: How long a claim lasts if it names no end.
                    type: string
                  maximum:
                    description: The longest that a claim lasts in all.
                    type: string
                  relativeMaximum:
                    description: How far from now an end may be.
                    type: string
                  unclaimed:
                    description: How long a handle lasts in its pool.
                    type: string
                    pattern: ^[0-9]+[smhd]$
              autoscaling:
                description: Size the pool by demand, from minAvailable up.
                type: object
                properties:
                  maxAvailable:
                    description: The most unbound handles that demand can call for.
                    type: integer
                    minimum: 0
                  window:
                    description: How long a claim counts as demand. By default 30m.
                    type: string
                    pattern: ^([0-9]{1,5}[smhd]){1,4}$
                required:
                - maxAvailable
              scaleDownDelay:
                description: Delete handles that have been surplus for this long. With autoscaling, 5m.
                type: string
                pattern: ^([0-9]{1,5}[smhd]){1,4}$
              rollingRefresh:
                description: Replace unbound handles when the pool or its providers change.
                type: object
                properties:
                  maxSurge:
                    description: How many to replace at once. By default 1.
                    type: integer
                    minimum: 1
                  timeout:
                    description: How long a replacement may take to be ready. By default 30m.
                    type: string
                    pattern: ^([0-9]{1,5}[smhd]){1,4}$
              backOff:
                description: Wait before replacing handles that keep failing.
                type: object
                properties:
                  initial:
                    description: The first wait, which doubles. By default 5s.
                    type: string
                    pattern: ^([0-9]{1,5}[smhd]){1,4}$
                  maximum:
                    description: The longest wait. By default 10m.
                    type: string
                    pattern: ^([0-9]{1,5}[smhd]){1,4}$
              preferenceScore:
                description: Of two handles that suit a claim, the higher wins.
                type: number
              resourceAnnotations:
                description: Set on the resources.
                type: object
                additionalProperties:
                  type: string
              resourceLabels:
                description: Set on the resources.
                type: object
                additionalProperties:
                  type: string
              vars:
                description: Variables for templates.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              desiredAvailable:
                type: integer
              provisioningSeconds:
                type: integer
              selector:
                type: string
              claims:
                description: Totals of the claims that took one of its handles, or had one made from its providers.
                type: object
                properties:
                  since:
                    type: string
                    format: date-time
                  hits:
                    type: integer
                    minimum: 0
                  misses:
                    type: integer
                    minimum: 0
                  waitSeconds:
                    type: integer
                    minimum: 0
                  longestWaitSeconds:
                    type: integer
                    minimum: 0
                  countedUntil:
                    type: integer
                    minimum: 0
                  countedSince:
                    type: object
                    additionalProperties:
                      type: integer
                      minimum: 0
              resourceHandleCount:
                type: object
                properties:
                  available:
                    type: integer
                  ready:
                    type: integer
              resourceHandles:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    healthy:
                      type: boolean
                    ready:
                      type: boolean
              diffBase:
                type: string
              kopf:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: ResourceProvider
      type: string
      jsonPath: .spec.provider.name
    - name: Min
      type: integer
      jsonPath: .spec.minAvailable
    - name: Available
      type: integer
      jsonPath: .status.resourceHandleCount.available
    - name: Ready
      type: integer
      jsonPath: .status.resourceHandleCount.ready
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.minAvailable
        statusReplicasPath: .status.resourceHandleCount.available
        labelSelectorPath: .status.selector
metadata:
  name: resourcepools.poolboy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: poolboy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: ResourcePoolScaling
    plural: resourcepoolscalings
    singular: resourcepoolscaling
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Adds handles to a pool at a given time.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 63
                pattern: ^[a-z0-9A-Z]([a-z0-9A-Z\-._]*[a-z0-9A-Z])?$
          spec:
            type: object
            properties:
              resourcePool:
                type: object
                properties:
                  name:
                    type: string
                required:
                - name
              count:
                description: How many more handles to make.
                type: integer
                minimum: 0
              at:
                description: When to begin. By default, now.
                type: string
                format: date-time
            required:
            - resourcePool
            - count
          status:
            type: object
            properties:
              count:
                type: integer
              state:
                type: string
                enum:
                - waiting
                - scaling
                - done
              diffBase:
                type: string
              kopf:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Pool
      type: string
      jsonPath: .spec.resourcePool.name
    - name: Count
      type: integer
      jsonPath: .spec.count
    - name: At
      type: string
      jsonPath: .spec.at
    - name: State
      type: string
      jsonPath: .status.state
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: resourcepoolscalings.poolboy.gpte.redhat.com
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidewheel-pools
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-pools
    app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidewheel-pools.tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-pools
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
- apiGroups:
  - apiregistration.k8s.io
  resources:
  - apiservices
  verbs:
  - list
  - watch
- apiGroups:
  - poolboy.gpte.redhat.com
  resources:
  - resourceclaims
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - poolboy.gpte.redhat.com
  resources:
  - resourceclaims/status
  verbs:
  - patch
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - list
- apiGroups:
  - user.openshift.io
  resources:
  - identities
  - users
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidewheel-pools.tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-pools
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tidewheel-pools.tidewheel
subjects:
- kind: ServiceAccount
  name: tidewheel-pools
  namespace: tidewheel
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidewheel-pools.tidewheel
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-pools
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - poolboy.gpte.redhat.com
  resources:
  - resourcehandles
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - poolboy.gpte.redhat.com
  resources:
  - resourcehandles/status
  - resourcepools/status
  - resourcepoolscalings/status
  verbs:
  - patch
- apiGroups:
  - poolboy.gpte.redhat.com
  resources:
  - resourcepools
  - resourceproviders
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - poolboy.gpte.redhat.com
  resources:
  - resourcepoolscalings
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidewheel-pools.tidewheel
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-pools
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tidewheel-pools.tidewheel
subjects:
- kind: ServiceAccount
  name: tidewheel-pools
  namespace: tidewheel
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidewheel-pools
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-pools
    app.kubernetes.io/component: operator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tidewheel-pools
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidewheel-pools
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: tidewheel-pools
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: tidewheel-pools:latest
        command:
        - tidewheel
        - run
        args:
        - --module=tidewheel.pools
        - --all-namespaces
        - --leader-elect=tidewheel/tidewheel-pools
        - --metrics=:8080
        env:
        - name: TIDEWHEEL_RUNNERS_CONFIGMAP
          value: runners
        ports:
        - name: metrics
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 5
          periodSeconds: 2
          failureThreshold: 150
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 5
          periodSeconds: 20
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          timeoutSeconds: 5
          periodSeconds: 5
        resources:
          requests:
            cpu: '50m'
            memory: '128Mi'
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir: {}
