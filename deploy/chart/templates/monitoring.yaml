{{- $named := dict "root" $ "part" "monitoring" "name" .Release.Name }}
{{- if .Values.prometheusRule.enabled }}
{{- $own := .Files.Get "monitoring/alerts.yaml" | replace "{job=" (printf "{namespace=%q, job=" .Release.Namespace) }}
{{- $absent := dict "tidewheel-pools" (not .Values.pools.enabled) "tidewheel-lifecycle" (not .Values.lifecycle.enabled) }}
{{- $_ := set $absent "tidewheel-environments" (not (include "tidewheel.hasEnvironments" .)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "tidewheel.metadata" (merge (dict "labels" .Values.prometheusRule.labels) $named) }}
spec:
  groups:
    {{- range (fromYaml $own).groups }}
    {{- if not (get $absent .name) }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "tidewheel.metadata" (merge (dict "labels" .Values.dashboard.labels "name" (printf "%s-dashboard" .Release.Name)) $named) }}
data:
  tidewheel.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
