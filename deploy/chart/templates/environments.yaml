{{- if include "tidewheel.hasEnvironments" . }}
{{- $values := .Values.environments }}
{{- $part := dict "root" $ "part" "environments" }}
{{- $generated := include "tidewheel.generated" $part | fromJson }}
{{- /* It follows the readiness of whichever custom resources a class has. */}}
{{- $reading := dict "apiGroups" (list "*") "resources" (list "*") "verbs" (list "get" "list" "watch") }}
{{- $cluster := append (first $generated.ClusterRole).rules $reading }}
{{- $name := printf "%s-environments" .Release.Name }}
{{ include "tidewheel.rbac" (dict "root" $ "part" "environments" "name" $name "values" $values "cluster" $cluster "home" (first $generated.Role).rules) }}
{{ include "tidewheel.operator" (dict "root" $ "part" "environments" "generated" $generated "env" (dict "OPERATOR_DOMAIN" .Values.pools.domain)) }}
{{- end }}
