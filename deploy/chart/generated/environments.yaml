---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: environmentclasses.tidewheel.dev
spec:
  group: tidewheel.dev
  names:
    kind: EnvironmentClass
    plural: environmentclasses
    singular: environmentclass
    shortNames:
    - envclass
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Size
      type: integer
      jsonPath: .spec.size
    - name: Revision
      type: string
      jsonPath: .status.revision
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: What to install for each copy of an environment, and how many copies to keep ready.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              chart:
                type: object
                required:
                - archive
                properties:
                  archive:
                    type: string
                    pattern: ^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$
                    description: The chart as `helm package` writes it, in base64.
                  values:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: The content of each values file. Later ones take precedence.
                    default: []
                description: The Helm chart to install. Give either this or `manifests`.
              manifests:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: The objects to apply.
                default: []
              parameters:
                type: object
                additionalProperties:
                  type: object
                  required:
                  - target
                  properties:
                    target:
                      type: string
                      description: 'What it sets: a chart''s value, such as `image.tag`; or in manifests `KIND/NAME:PATH`
                        or `image:REPOSITORY`.'
                    type:
                      type: string
                      enum:
                      - string
                      - integer
                      - number
                      - boolean
                      default: string
                    pattern:
                      type: string
                      description: What a string must match. The default allows only what cannot change the structure of a
                        manifest.
                    enum:
                      type: array
                      items:
                        type: string
                    minimum:
                      type: number
                    maximum:
                      type: number
                    description:
                      type: string
                description: What a claim may set, by name.
                default: {}
              outputs:
                type: object
                additionalProperties:
                  type: string
                description: 'What a claim is given, by name: `secret/NAME:KEY`, `service/NAME` or `service/NAME:PORT`.'
                default: {}
              size:
                type: integer
                minimum: 0
                description: How many spare copies to keep ready.
                default: 1
              limits:
                type: object
                properties:
                  perNamespace:
                    type: integer
                    minimum: 1
                    description: How many copies one namespace may hold at once. Further claims wait.
                  total:
                    type: integer
                    minimum: 1
                    description: How many copies may be claimed at once.
                default: {}
              lifespan:
                type: object
                properties:
                  default:
                    type: string
                    format: duration
                    pattern: ^-?(0|(([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|us|ns))+)$
                    description: How long a claim lasts if it asks for no end.
                  maximum:
                    type: string
                    format: duration
                    pattern: ^-?(0|(([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|us|ns))+)$
                  unclaimed:
                    type: string
                    format: duration
                    pattern: ^-?(0|(([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|us|ns))+)$
                    description: How long a spare copy is kept before it is replaced.
                default: {}
              sleep:
                type: object
                properties:
                  after:
                    type: string
                    format: duration
                    pattern: ^-?(0|(([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|us|ns))+)$
                    description: How long a claimed copy stays awake after it was handed over or last woken.
                  schedule:
                    type: string
                    description: When claimed copies go to sleep, as a cron expression.
                  wakeSchedule:
                    type: string
                    description: When they wake.
                  timeZone:
                    type: string
                    description: The zone of the schedules. The default is UTC.
                default: {}
              timeout:
                type: string
                format: duration
                pattern: ^-?(0|(([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|us|ns))+)$
                description: How long each hook may run, and how long a copy may then take to become ready.
                default: '5m'
              clusterScoped:
                type: array
                items:
                  type: string
                description: The cluster-scoped kinds that the source may have, such as `ClusterRole`.
                default: []
              claimantRole:
                type: string
                description: The ClusterRole that a claimant has in the copy's namespace.
                default: edit
              podSecurity:
                type: string
                enum:
                - privileged
                - baseline
                - restricted
                description: The Pod Security level that is enforced there.
                default: baseline
              quota:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  pattern: ^([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                description: The hard limits of each copy's ResourceQuota.
                default: {}
              isolated:
                type: boolean
                description: Let a copy's pods be reached only from its own namespace and from its claim's.
                default: false
              networkPolicy:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The spec of a NetworkPolicy for each copy.
            default: {}
          status:
            type: object
            properties:
              revision:
                type: string
                description: A digest of what new copies are made from. It is set once that has been checked.
              filledGeneration:
                type: integer
                description: The last generation for which the pool has been full.
              failure:
                type: string
                description: Why the newest spare copy failed, until a later one is ready.
              failedCopyCreatedAt:
                type: string
                format: date-time
              observedGeneration:
                description: The generation that this status describes.
                type: integer
                format: int64
              conditions:
                description: The latest observations of the object's state.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                      maxLength: 316
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                      format: int64
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$') && !self.metadata.name.startsWith('kube')
          message: A class's name has at most 40 lower-case letters, digits and '-', begins with a letter, and does not begin
            with 'kube', which Kubernetes keeps for its own namespaces.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: environments.tidewheel.dev
spec:
  group: tidewheel.dev
  names:
    kind: Environment
    plural: environments
    singular: environment
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Class
      type: string
      jsonPath: .spec.className
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Claim namespace
      type: string
      jsonPath: .spec.claimNamespace
    - name: Claim
      type: string
      jsonPath: .spec.claimName
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: One copy of an EnvironmentClass, in the namespace of the same name. The operator writes it.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            required:
            - className
            properties:
              className:
                type: string
                pattern: ^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot change
              claimName:
                type: string
              claimNamespace:
                type: string
              parameters:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The values that the claim has set.
                default: {}
          status:
            type: object
            properties:
              phase:
                type: string
                enum:
                - New
                - Installing
                - Resetting
                - Upgrading
                - Starting
                - Running
                - Stopping
                - Asleep
                - Waking
              revision:
                type: string
                description: The revision of the class that this is a copy of.
              attempts:
                type: integer
                description: How many installations have been begun.
              installedParameters:
                type: string
                description: A digest of the parameters that were last installed in full.
              startedParameters:
                type: string
                description: A digest of those with which it last became ready.
              deadline:
                type: string
                format: date-time
                description: When it must be ready.
              objects:
                type: array
                items:
                  type: object
                  required:
                  - apiVersion
                  - kind
                  - name
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    plural:
                      type: string
                      description: Set only for a cluster-scoped object, for the installer's permissions.
                    expires:
                      type: boolean
                      description: True for a Job that is deleted some time after it has finished.
                    digest:
                      type: string
                      description: A salted digest of a ConfigMap's or Secret's data.
              clusterObjects:
                type: array
                items:
                  type: object
                  required:
                  - apiVersion
                  - kind
                  - name
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    plural:
                      type: string
                      description: Set only for a cluster-scoped object, for the installer's permissions.
                    expires:
                      type: boolean
                      description: True for a Job that is deleted some time after it has finished.
                    digest:
                      type: string
                      description: A salted digest of a ConfigMap's or Secret's data.
                description: The cluster-scoped objects that the installer may write.
              regeneratedSecrets:
                type: array
                items:
                  type: string
                description: The Secrets to which an upgrade of the chart would give new random values.
              hasDeleteHooks:
                type: boolean
              failure:
                type: string
              failedGeneration:
                type: integer
              handedOverAt:
                type: string
                format: date-time
                description: When its claim first found it ready. From then on it may hold data, and is never installed anew.
              sleepRequest:
                type: object
                required:
                - asleep
                - id
                - at
                properties:
                  asleep:
                    type: boolean
                  id:
                    type: string
                    description: A digest of the claim's request.
                  at:
                    type: string
                    format: date-time
                    description: When the operator first saw it.
              claimantSecret:
                type: object
                required:
                - name
                - inputs
                - renewAt
                properties:
                  name:
                    type: string
                  inputs:
                    type: string
                    description: A digest of what it was made for.
                  renewAt:
                    type: string
                    format: date-time
              summary:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: What the claim is given. It refers to secret values, and holds none.
              observedGeneration:
                description: The generation that this status describes.
                type: integer
                format: int64
              conditions:
                description: The latest observations of the object's state.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                      maxLength: 316
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                      format: int64
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidewheel-environments
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-environments
    app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidewheel-environments.tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-environments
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
  - resourcequotas
  - secrets
  - serviceaccounts
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - serviceaccounts/token
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - get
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
  - apps
  resources:
  - daemonsets
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - batch
  resources:
  - cronjobs
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterrolebindings
  - rolebindings
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
  - bind
  - escalate
- apiGroups:
  - tidewheel.dev
  resources:
  - environmentclasses
  - environments
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - tidewheel.dev
  resources:
  - environmentclasses/finalizers
  - environments/finalizers
  verbs:
  - update
- apiGroups:
  - tidewheel.dev
  resources:
  - environmentclasses/status
  - environments/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidewheel-environments.tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-environments
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tidewheel-environments.tidewheel
subjects:
- kind: ServiceAccount
  name: tidewheel-environments
  namespace: tidewheel
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidewheel-environments.tidewheel
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-environments
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - ''
  resources:
  - resourcequotas
  verbs:
  - list
  - watch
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
  - delete
- apiGroups:
  - poolboy.gpte.redhat.com
  resources:
  - resourcepools
  - resourceproviders
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidewheel-environments.tidewheel
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-environments
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tidewheel-environments.tidewheel
subjects:
- kind: ServiceAccount
  name: tidewheel-environments
  namespace: tidewheel
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidewheel-environments
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-environments
    app.kubernetes.io/component: operator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tidewheel-environments
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidewheel-environments
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: tidewheel-environments
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: tidewheel-environments:latest
        command:
        - tidewheel
        - run
        args:
        - --module=tidewheel.environments
        - --all-namespaces
        - --leader-elect=tidewheel/tidewheel-environments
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
