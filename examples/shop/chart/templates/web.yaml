{{- $name := printf "%s-web" .Release.Name }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  index.html: {{ printf "%s from %s" .Values.greeting .Release.Namespace | quote }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec:
  selector: {app: {{ $name }}}
  ports: [{name: http, port: 8000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  replicas: {{ .Values.web.replicas }}
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      {{- include "shop.pod" . | nindent 6 }}
      containers:
        - name: web
          image: {{ quote .Values.web.image }}
          command: [python, -m, http.server, --bind, "::", --directory, /site, "8000"]
          readinessProbe: {tcpSocket: {port: 8000}, periodSeconds: 2}
          volumeMounts: [{name: site, mountPath: /site}]
          {{- include "shop.container" . | nindent 10 }}
      volumes: [{name: site, configMap: {name: {{ $name }}}}]
