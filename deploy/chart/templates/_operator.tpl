{{/* An operator's CRDs, Deployment, budget and scraping. Takes `root`, `part`, `generated` and `env`. */}}
{{- define "tidewheel.operator" -}}
{{- $root := .root }}
{{- $values := get $root.Values .part }}
{{- $name := printf "%s-%s" $root.Release.Name .part }}
{{- $named := dict "root" $root "part" .part "name" $name }}
{{- $selector := include "tidewheel.selector" . | fromYaml }}
{{- $usual := first (first .generated.Deployment).spec.template.spec.containers }}
{{- $env := merge (dict "OPERATOR_NAMESPACE" $root.Release.Namespace) .env }}
{{- $pod := dict "root" $root "values" $values "env" $env "volumes" (dict "tmp" "/tmp") }}

{{- /* As templates, since Helm neither renders nor upgrades what is in crds/. */}}
{{- if $root.Values.crds.install }}
{{- range .generated.CustomResourceDefinition }}
{{- $kept := dict "annotations" (dict "helm.sh/resource-policy" "keep") "labels" (include "tidewheel.labels" $ | fromYaml) }}
---
{{ merge . (dict "metadata" $kept) | toYaml }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "tidewheel.metadata" $named }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels:
        {{- merge (include "tidewheel.labels" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote $name }}
      {{- include "tidewheel.pod" $pod | nindent 6 }}
      {{- if not (hasKey $values "topologySpreadConstraints") }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
      {{- end }}
      containers:
        - name: operator
          args:
            {{- range $usual.args }}
            {{- if not (hasPrefix "--leader-elect=" .) }}
            - {{ . }}
            {{- end }}
            {{- end }}
            - --leader-elect={{ $root.Release.Namespace }}/{{ $name }}
            - --shards={{ $values.shards }}
            {{- range $values.args }}
            - {{ quote . }}
            {{- end }}
          {{- pick $usual "command" "ports" "startupProbe" "livenessProbe" "readinessProbe" | toYaml | nindent 10 }}
          {{- include "tidewheel.container" $pod | trim | nindent 10 }}

{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tidewheel.metadata" $named }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}

{{- if $root.Values.serviceMonitor.enabled }}
{{- $scraped := dict "app.kubernetes.io/component" "metrics" }}
---
apiVersion: v1
kind: Service
{{ include "tidewheel.metadata" (merge (dict "labels" $scraped) $named) }}
spec:
  clusterIP: None
  selector: {{ toJson $selector }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "tidewheel.metadata" (merge (dict "labels" $root.Values.serviceMonitor.labels) $named) }}
spec:
  # The alerts and the dashboard select by this job.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{ merge $scraped $selector | toJson }}
  endpoints:
    - {port: metrics, interval: {{ $root.Values.serviceMonitor.interval }}}
{{- end }}
{{- end }}
