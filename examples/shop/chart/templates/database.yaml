{{- $name := printf "%s-db" .Release.Name }}
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}}
data:
  # `lookup` keeps the password through an upgrade.
  password: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "password" (randAlphaNum 24 | b64enc) }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec:
  selector: {app: {{ $name }}}
  ports: [{name: postgres, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ $name }}}
spec:
  serviceName: {{ $name }}
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      {{- include "shop.pod" . | nindent 6 }}
      containers:
        - name: postgres
          image: {{ quote .Values.database.image }}
          command: [sh, -ec]
          args:
            - |
              if [ ! -d /data/db ]; then
                rm -rf /data/new
                printenv PGPASSWORD | initdb -D /data/new -E UTF8 -U postgres -A scram-sha-256 --pwfile /dev/stdin --no-sync
                echo 'host all all all scram-sha-256' >> /data/new/pg_hba.conf
                mv /data/new /data/db
              fi
              chmod 700 /data/db
              exec postgres -D /data/db -h '*' -k /tmp
          env:
            {{- include "shop.password" . | nindent 12 }}
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 2}
          volumeMounts: [{name: data, mountPath: /data}]
          {{- include "shop.container" . | nindent 10 }}
  {{- if .Values.database.storage }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.database.storage }}}}
  {{- else }}
      volumes: [{name: data, emptyDir: {}}]
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-schema
  annotations: {helm.sh/hook: post-install}
spec:
  template:
    spec:
      {{- include "shop.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: psql
          image: {{ quote .Values.database.image }}
          command: [sh, -ec]
          args:
            - |
              until pg_isready -t 2; do sleep 1; done
              psql -c 'CREATE TABLE IF NOT EXISTS orders (item text)'
          env:
            - {name: PGHOST, value: {{ $name }}}
            - {name: PGUSER, value: postgres}
            {{- include "shop.password" . | nindent 12 }}
          {{- include "shop.container" . | nindent 10 }}
