---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: anarchy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: AnarchyGovernor
    listKind: AnarchyGovernorList
    singular: anarchygovernor
    plural: anarchygovernors
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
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
          spec:
            type: object
            properties:
              subjectEventHandlers:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    preTasks:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    roles:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    tasks:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    postTasks:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    function:
                      type: string
                      description: A Python handler that the runner has registered, in place of tasks.
                    timeLimit:
                      x-kubernetes-int-or-string: true
                      pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s?)?$
                      minimum: 0
                      description: 'How long one attempt of a run may take: seconds, or such as 1h30m. Default 1d, and 0 is
                        no limit.'
                    vars:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    varSecrets:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          namespace:
                            type: string
                          var:
                            type: string
                            description: The variable to put its keys in.
                        required:
                        - name
              actions:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    preTasks:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    roles:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    tasks:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    postTasks:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    function:
                      type: string
                      description: A Python handler that the runner has registered, in place of tasks.
                    timeLimit:
                      x-kubernetes-int-or-string: true
                      pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s?)?$
                      minimum: 0
                      description: 'How long one attempt of a run may take: seconds, or such as 1h30m. Default 1d, and 0 is
                        no limit.'
                    vars:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    varSecrets:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          namespace:
                            type: string
                          var:
                            type: string
                            description: The variable to put its keys in.
                        required:
                        - name
                    description:
                      type: string
                      description: For display.
                    timeEstimate:
                      type: string
                      pattern: ^[0-9]+[hms]$
                      description: For display.
                    finishOnSuccessfulRun:
                      type: boolean
                      description: If false, a callback finishes it. Default true.
                    callbackHandlers:
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          preTasks:
                            type: array
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          roles:
                            type: array
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          tasks:
                            type: array
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          postTasks:
                            type: array
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          function:
                            type: string
                            description: A Python handler that the runner has registered, in place of tasks.
                          timeLimit:
                            x-kubernetes-int-or-string: true
                            pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s?)?$
                            minimum: 0
                            description: 'How long one attempt of a run may take: seconds, or such as 1h30m. Default 1d, and
                              0 is no limit.'
                          vars:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          varSecrets:
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  type: string
                                namespace:
                                  type: string
                                var:
                                  type: string
                                  description: The variable to put its keys in.
                              required:
                              - name
                    callbackNameParameter:
                      type: string
                      description: The key of a callback's body that names its handler. Default event.
                    maxAttempts:
                      type: integer
                      minimum: 0
                      description: The action fails when one of its runs has failed so often. 0 is no limit.
                    callbackTimeout:
                      x-kubernetes-int-or-string: true
                      pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s?)?$
                      minimum: 0
                      description: 'How long it waits for a callback: seconds, or such as 1h30m. Default no limit.'
              vars:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              varSecrets:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    var:
                      type: string
                      description: The variable to put its keys in.
                  required:
                  - name
              ansibleGalaxyRequirements:
                type: object
                properties:
                  roles:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  collections:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
              pythonRequirements:
                type: string
                description: The text of a pip requirements file.
              removeFinishedActions:
                type: object
                properties:
                  after:
                    type: string
                    description: Such as 3h, 1h30m or 2 days. Default 1d.
              removeSuccessfulRuns:
                type: object
                properties:
                  after:
                    type: string
                    description: Such as 3h, 1h30m or 2 days. Default 1d.
              runner:
                type: string
                description: 'Ignored: any runner takes any run.'
              timeLimit:
                x-kubernetes-int-or-string: true
                pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s?)?$
                minimum: 0
                description: 'How long one attempt of a run may take: seconds, or such as 1h30m. Default 1d, and 0 is no limit.'
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: anarchygovernors.anarchy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: anarchy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: AnarchySubject
    listKind: AnarchySubjectList
    singular: anarchysubject
    plural: anarchysubjects
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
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
          spec:
            type: object
            properties:
              governor:
                type: string
                description: The name of its AnarchyGovernor.
              vars:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              varSecrets:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    var:
                      type: string
                      description: The variable to put its keys in.
                  required:
                  - name
            required:
            - governor
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Governor
      type: string
      jsonPath: .spec.governor
    - name: Current State
      type: string
      jsonPath: .spec.vars.current_state
    - name: Desired State
      type: string
      jsonPath: .spec.vars.desired_state
    - name: Delete
      type: string
      jsonPath: .metadata.deletionTimestamp
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: anarchysubjects.anarchy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: anarchy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: AnarchyAction
    listKind: AnarchyActionList
    singular: anarchyaction
    plural: anarchyactions
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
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
          spec:
            type: object
            properties:
              action:
                type: string
                description: A key of the governor's actions.
              subjectRef:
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
                  uid:
                    type: string
                required:
                - name
              governorRef:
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
                  uid:
                    type: string
              after:
                type: string
                description: The earliest start, as YYYY-MM-DDTHH:MM:SSZ. Default now.
              callbackToken:
                type: string
                description: The bearer token of its callbacks. Default random.
              maxAttempts:
                type: integer
                minimum: 0
                description: The action fails when one of its runs has failed so often. 0 is no limit.
              schedule:
                type: string
                description: A cron expression, at whose times a copy of this action is run.
                minLength: 1
              timeZone:
                type: string
                description: That of the schedule, such as Europe/Berlin. Default UTC.
              vars:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              varSecrets:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    var:
                      type: string
                      description: The variable to put its keys in.
                  required:
                  - name
            required:
            - action
            - subjectRef
            x-kubernetes-validations:
            - rule: has(self.schedule) == has(oldSelf.schedule)
              message: schedule cannot be added to an action or removed from one. Create another action.
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Governor
      type: string
      jsonPath: .spec.governorRef.name
    - name: Subject
      type: string
      jsonPath: .spec.subjectRef.name
    - name: Action
      type: string
      jsonPath: .spec.action
    - name: After
      type: string
      jsonPath: .spec.after
    - name: Run
      type: string
      jsonPath: .status.runRef.name
    - name: State
      type: string
      jsonPath: .status.state
    - name: Finished
      type: string
      jsonPath: .status.finishedTimestamp
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: anarchyactions.anarchy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: anarchy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: AnarchyRun
    listKind: AnarchyRunList
    singular: anarchyrun
    plural: anarchyruns
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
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
          spec:
            type: object
            properties:
              governor:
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
                  uid:
                    type: string
              action:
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
                  uid:
                    type: string
              subject:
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
                  uid:
                    type: string
                  vars:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
              handler:
                type: object
                properties:
                  type:
                    type: string
                    description: subjectEvent, action or actionCallback.
                  name:
                    type: string
                  vars:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
              vars:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - subject
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Governor
      type: string
      jsonPath: .spec.governor.name
    - name: Subject
      type: string
      jsonPath: .spec.subject.name
    - name: Action
      type: string
      jsonPath: .spec.action.name
    - name: Event
      type: string
      jsonPath: .spec.handler.name
    - name: Runner
      type: string
      jsonPath: .metadata.labels.anarchy\.gpte\.redhat\.com/runner
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: anarchyruns.anarchy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: anarchy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: AnarchyRunner
    listKind: AnarchyRunnerList
    singular: anarchyrunner
    plural: anarchyrunners
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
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
          spec:
            type: object
            properties:
              minReplicas:
                type: integer
                minimum: 0
                description: Default 1.
              maxReplicas:
                type: integer
                minimum: 0
                description: '0 or absent is no limit.'
              runLimit:
                type: integer
                minimum: 0
                description: A pod retires after more runs than this. 0 or absent is no limit.
              consecutiveFailureLimit:
                type: integer
                minimum: 0
                description: A pod retires after so many failures in a row. 0 or absent is no limit.
              scaleUpThreshold:
                type: integer
                minimum: 3
                description: Pods are added when pending runs, less idle pods, exceed this.
              scaleUpDelay:
                type: string
                pattern: ^[0-9]+[smh]$
                description: The least time between additions.
              scaleDownDelay:
                type: string
                pattern: ^[0-9]+[smh]$
                description: How long a pod above the minimum may be idle.
              scalingCheckInterval:
                type: string
                pattern: ^[0-9]+[smh]$
              podTemplate:
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    additionalPrinterColumns:
    - name: Min
      type: integer
      jsonPath: .spec.minReplicas
    - name: Max
      type: integer
      jsonPath: .spec.maxReplicas
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: anarchyrunners.anarchy.gpte.redhat.com
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: anarchy.gpte.redhat.com
  scope: Namespaced
  names:
    kind: AnarchyCommune
    listKind: AnarchyCommuneList
    singular: anarchycommune
    plural: anarchycommunes
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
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
          spec:
            type: object
            properties:
              runners:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    minReplicas:
                      type: integer
                      minimum: 0
                      description: Default 1.
                    maxReplicas:
                      type: integer
                      minimum: 0
                      description: '0 or absent is no limit.'
                    runLimit:
                      type: integer
                      minimum: 0
                      description: A pod retires after more runs than this. 0 or absent is no limit.
                    consecutiveFailureLimit:
                      type: integer
                      minimum: 0
                      description: A pod retires after so many failures in a row. 0 or absent is no limit.
                    scaleUpThreshold:
                      type: integer
                      minimum: 3
                      description: Pods are added when pending runs, less idle pods, exceed this.
                    scaleUpDelay:
                      type: string
                      pattern: ^[0-9]+[smh]$
                      description: The least time between additions.
                    scaleDownDelay:
                      type: string
                      pattern: ^[0-9]+[smh]$
                      description: How long a pod above the minimum may be idle.
                    scalingCheckInterval:
                      type: string
                      pattern: ^[0-9]+[smh]$
                    resources:
                      type: object
                      properties:
                        limits:
                          type: object
                          properties:
                            cpu:
                              x-kubernetes-int-or-string: true
                              pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              minimum: 0
                            memory:
                              x-kubernetes-int-or-string: true
                              pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              minimum: 0
                        requests:
                          type: object
                          properties:
                            cpu:
                              x-kubernetes-int-or-string: true
                              pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              minimum: 0
                            memory:
                              x-kubernetes-int-or-string: true
                              pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              minimum: 0
                maxProperties: 100
                description: By name. Default one, named default.
              envVars:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: Ignored.
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          envVars:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            description: Ignored.
        required:
        - spec
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
metadata:
  name: anarchycommunes.anarchy.gpte.redhat.com
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidewheel-lifecycle
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-lifecycle
    app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidewheel-lifecycle.tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-lifecycle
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
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - serviceaccounts
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - anarchy.gpte.redhat.com
  resources:
  - anarchyactions
  - anarchygovernors
  - anarchyruns
  - anarchysubjects
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - anarchy.gpte.redhat.com
  resources:
  - anarchycommunes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - anarchy.gpte.redhat.com
  resources:
  - anarchycommunes/finalizers
  verbs:
  - update
- apiGroups:
  - anarchy.gpte.redhat.com
  resources:
  - anarchycommunes/status
  verbs:
  - patch
- apiGroups:
  - anarchy.gpte.redhat.com
  resources:
  - anarchyrunners
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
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
  - deployments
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
  - roles
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
  - bind
  - escalate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidewheel-lifecycle.tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-lifecycle
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tidewheel-lifecycle.tidewheel
subjects:
- kind: ServiceAccount
  name: tidewheel-lifecycle
  namespace: tidewheel
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidewheel-lifecycle.tidewheel
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-lifecycle
    app.kubernetes.io/component: operator
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidewheel-lifecycle.tidewheel
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-lifecycle
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tidewheel-lifecycle.tidewheel
subjects:
- kind: ServiceAccount
  name: tidewheel-lifecycle
  namespace: tidewheel
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidewheel-lifecycle
  namespace: tidewheel
  labels:
    app.kubernetes.io/name: tidewheel-lifecycle
    app.kubernetes.io/component: operator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tidewheel-lifecycle
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidewheel-lifecycle
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: tidewheel-lifecycle
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: tidewheel-lifecycle:latest
        command:
        - tidewheel
        - run
        args:
        - --module=tidewheel.lifecycle
        - --all-namespaces
        - --leader-elect=tidewheel/tidewheel-lifecycle
        - --metrics=:8080
        env:
        - name: ANARCHY_COMPONENT
          value: commune-operator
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
