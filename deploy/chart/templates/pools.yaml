{{- if .Values.pools.enabled }}
{{- $values := .Values.pools }}
{{- $part := dict "root" $ "part" "pools" }}
{{- $generated := include "tidewheel.generated" $part | fromJson }}
{{- $verbs := list "get" "list" "watch" "create" "patch" "delete" }}
{{- $home := (first $generated.Role).rules }}
{{- if .Values.lifecycle.enabled }}
{{- $home = append $home (dict "apiGroups" (list .Values.lifecycle.domain) "resources" (list "anarchysubjects") "verbs" $verbs) }}
{{- end }}
{{- $cluster := (first $generated.ClusterRole).rules }}
{{- if include "tidewheel.hasEnvironments" . }}
{{- $cluster = append $cluster (dict "apiGroups" (list "tidewheel.dev") "resources" (list "environments") "verbs" $verbs) }}
{{- /* It copies an environment's token and outputs for a claimant who may not read Secrets. */}}
{{- $cluster = append $cluster (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get" "create" "patch" "delete")) }}
{{- end }}
{{- $name := printf "%s-pools" .Release.Name }}
{{ include "tidewheel.rbac" (dict "root" $ "part" "pools" "name" $name "values" $values "cluster" $cluster "home" $home "verbs" $verbs) }}
{{ include "tidewheel.operator" (dict "root" $ "part" "pools" "generated" $generated "env" (dict "OPERATOR_DOMAIN" $values.domain)) }}
{{- end }}
