# docs/reference/chart.md describes each value.

image:
  # Required. Build it from deploy/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For every pod. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

crds:
  # False if another release has them already. Uninstalling never removes them.
  install: true

# Each operator and each runner also takes: image, args, env, resources, volumes, volumeMounts, nodeSelector,
# tolerations, affinity, topologySpreadConstraints, priorityClassName, terminationGracePeriodSeconds, podLabels,
# podAnnotations and serviceAccountAnnotations.

pools:
  enabled: true
  domain: poolboy.gpte.redhat.com
  replicas: 2
  # To change this, first upgrade with `replicas: 0`.
  shards: 1
  # Give the built-in role `admin` all permissions on claims, and `edit` the permission to read them.
  aggregateRoles: true
  # The kinds that providers make. Subjects of this release's lifecycle need no entry. To pass on a Secret that a
  # claim's summary refers to, the operator needs Secrets in the claim's namespace.
  #   - apiGroups: [""]
  #     resources: [configmaps, secrets]
  #     namespaces: [team-a, team-b]  # or clusterWide: true
  rights: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# It needs pools. It gives each copy's installer its permissions, so it is as powerful as a cluster's administrator.
environments:
  # Only one release in a cluster can have it.
  enabled: true
  replicas: 2
  shards: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}

lifecycle:
  enabled: true
  domain: anarchy.gpte.redhat.com
  replicas: 2
  shards: 1
  # Where other systems reach the API. Without it, the operator makes a Route on OpenShift.
  callbackBaseUrl: ""
  # Such as `get` on Secrets of other namespaces. As for pools, but each entry needs `verbs`.
  rights: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# The operator that gives each AnarchyCommune a lifecycle installation in its namespace, under lifecycle.domain. It can
# create Deployments and Roles in every namespace. It takes the same further values as `lifecycle`.
communes:
  enabled: false
  replicas: 2
  shards: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# One AnarchyRunner each, with any field of its spec but podTemplate. `default: null` removes this one.
runners:
  default:
    minReplicas: 1
    maxReplicas: 10
    runLimit: 100
    consecutiveFailureLimit: 10
    terminationGracePeriodSeconds: 600
    # What handlers may do in the cluster. Each entry needs `verbs`. With none, the pods get no token.
    rights: []
    resources:
      requests: {cpu: 100m, memory: 256Mi}

# The first two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
