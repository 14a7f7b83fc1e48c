{{- define "shop.pod" -}}
automountServiceAccountToken: false
terminationGracePeriodSeconds: 1
securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- define "shop.container" -}}
securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "shop.password" -}}
- name: PGPASSWORD
  valueFrom: {secretKeyRef: {name: {{ .Release.Name }}-db, key: password}}
{{- end }}
