{{- if .Values.lifecycle.enabled }}
{{- $values := .Values.lifecycle }}
{{- $part := dict "root" $ "part" "lifecycle" }}
{{- $generated := include "tidewheel.generated" $part | fromJson }}
{{- $home := list }}
{{- range (first $generated.Role).rules }}
{{- if not (and $values.callbackBaseUrl (has "route.openshift.io" .apiGroups)) }}
{{- $home = append $home . }}
{{- end }}
{{- end }}
{{- $cluster := (first $generated.ClusterRole).rules }}
{{- $name := printf "%s-lifecycle" .Release.Name }}
{{- $env := dict "ANARCHY_DOMAIN" $values.domain "CALLBACK_BASE_URL" $values.callbackBaseUrl "TIDEWHEEL_RUNNERS_CONFIGMAP" (printf "%s-runners" .Release.Name) }}
{{ include "tidewheel.account" (dict "root" $ "part" "lifecycle" "name" $name "values" $values "cluster" $cluster "home" $home) }}
{{ include "tidewheel.operator" (dict "root" $ "part" "lifecycle" "generated" $generated "env" $env) }}
{{- range $generated.Service }}
---
apiVersion: v1
kind: Service
{{ include "tidewheel.metadata" (dict "root" $ "part" "lifecycle" "name" .metadata.name) }}
spec:
  selector:
    {{- include "tidewheel.selector" $part | nindent 4 }}
  ports:
    {{- toYaml .spec.ports | nindent 4 }}
{{- end }}
{{- end }}
