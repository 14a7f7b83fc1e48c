{{/*
An operator as `tidewheel manifests` prints it, in the domain that the values give: lists of objects by kind.
Takes `root` and `part`, which names a file in generated/.
*/}}
{{- define "tidewheel.generated" -}}
{{- $api := get (dict "communes" "lifecycle" "environments" "pools") .part | default .part }}
{{- $usual := get (dict "pools" "poolboy.gpte.redhat.com" "lifecycle" "anarchy.gpte.redhat.com") $api }}
{{- $domain := (get .root.Values $api).domain }}
{{- $kinds := dict }}
{{- range .root.Files.Get (printf "generated/%s.yaml" .part) | replace $usual $domain | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $kinds $object.kind (append (get $kinds $object.kind | default list) $object) }}
{{- end }}
{{- toJson $kinds }}
{{- end }}

{{/* Is empty unless environments are installed. `--reuse-values` from a release without them gives no such values. */}}
{{- define "tidewheel.hasEnvironments" -}}
{{- if and .Values.pools.enabled (.Values.environments).enabled }}true{{ end }}
{{- end }}

{{/* Takes `root` and `part`. */}}
{{- define "tidewheel.selector" -}}
app.kubernetes.io/name: tidewheel-{{ .part }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end }}

{{/* Takes `root` and `part`. */}}
{{- define "tidewheel.labels" -}}
{{ include "tidewheel.selector" . }}
app.kubernetes.io/part-of: tidewheel
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: Helm
{{- end }}

{{/* Takes `root`, `part`, `name`, and optionally more `labels` and `annotations`. */}}
{{- define "tidewheel.metadata" -}}
metadata:
  name: {{ .name | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- merge (include "tidewheel.labels" . | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
