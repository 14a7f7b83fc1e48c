{{/* The parts of a pod's spec that operators and runners have in common. Takes `root`, `values` and `volumes`. */}}
{{- define "tidewheel.pod" -}}
enableServiceLinks: false
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with pick .values "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "terminationGracePeriodSeconds" }}
{{ toYaml . }}
{{- end }}
volumes:
  {{- range $name, $_ := .volumes }}
  - {name: {{ $name }}, emptyDir: {}}
  {{- end }}
  {{- with .values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The same for its container. Takes `root`, `values`, `env`, and `volumes`: the path of each writable one. */}}
{{- define "tidewheel.container" -}}
{{- $image := .root.Values.image }}
{{- if .values.image }}
image: {{ .values.image | quote }}
{{- else }}
{{- $repository := required "Set image.repository to an image built from deploy/Dockerfile." $image.repository }}
image: "{{ $repository }}:{{ $image.tag | default .root.Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}"
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
env:
  {{- range $name, $value := .env }}
  - {name: {{ $name }}, value: {{ quote $value }}}
  {{- end }}
  {{- range .values.env }}
  {{- if hasKey $.env .name }}
  {{- fail (printf "The chart sets %s itself. Remove it from `env`." .name) }}
  {{- end }}
  - {{ toJson . }}
  {{- end }}
{{- with .values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  {{- range $name, $path := .volumes }}
  - {name: {{ $name }}, mountPath: {{ $path }}}
  {{- end }}
  {{- with .values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
