{{- /* An upgrade with --reuse-values may lack the whole section. */}}
{{- if (.Values.communes).enabled }}
{{- $values := .Values.communes }}
{{- $part := dict "root" $ "part" "communes" }}
{{- $generated := include "tidewheel.generated" $part | fromJson }}
{{- /* The lifecycle operator brings the other CRDs. */}}
{{- if .Values.lifecycle.enabled }}
{{- $_ := set $generated "CustomResourceDefinition" (list (last $generated.CustomResourceDefinition)) }}
{{- end }}
{{- $name := printf "%s-communes" .Release.Name }}
{{- $own := include "tidewheel.container" (dict "root" $ "values" $values "env" dict "volumes" dict) | fromYaml }}
{{- $pods := dict "securityContext" .Values.podSecurityContext "imagePullSecrets" .Values.imagePullSecrets }}
{{- $env := dict "ANARCHY_COMPONENT" "commune-operator" "ANARCHY_DOMAIN" .Values.lifecycle.domain "TIDEWHEEL_COMMUNE_IMAGE" $own.image "TIDEWHEEL_COMMUNE_POD_SPEC" (toJson $pods) }}
{{ include "tidewheel.rbac" (dict "root" $ "part" "communes" "name" $name "values" $values "cluster" (first $generated.ClusterRole).rules "home" (first $generated.Role).rules) }}
{{ include "tidewheel.operator" (dict "root" $ "part" "communes" "generated" $generated "env" $env) }}
{{- end }}
