{{- if .Values.postgres.bundled }}
{{- $own := .Values.postgres }}
{{- $it := list . "postgres" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "relay.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "relay.selector" $it | nindent 4 }}
  ports:
    - { name: postgres, port: 5432, targetPort: postgres }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "relay.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "relay.name" $it }}
  selector:
    matchLabels:
      {{- include "relay.selector" $it | nindent 6 }}
  template:
    metadata:
      # With no version among them, so that a new release of Relay does not restart it.
      labels:
        {{- include "relay.selector" $it | nindent 8 }}
    spec:
      {{- include "relay.pod" (dict "root" . "user" 999 "own" $own) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: postgres
          image: {{ quote $own.image }}
          # A failed statement may hold a user's data, so none is logged.
          args: [postgres, -c, max_connections={{ $own.maxConnections }}, -c, log_min_error_statement=panic]
          env:
            - { name: POSTGRES_USER, value: relay }
            - { name: POSTGRES_DB, value: relay }
            - { name: PGDATA, value: /var/lib/postgresql/data/cluster }
            {{- include "relay.fromSecret" (list "POSTGRES_PASSWORD" (include "relay.secretName" .) "postgres-password") | nindent 12 }}
          ports:
            - { name: postgres, containerPort: 5432 }
          # No liveness probe: a restart would only lengthen a recovery.
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=relay]
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          {{- include "relay.confined" . | nindent 10 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql/data }
            - { name: sockets, mountPath: /var/run/postgresql }
            - { name: memory, mountPath: /dev/shm }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: sockets, emptyDir: {} }
        - { name: memory, emptyDir: { medium: Memory, sizeLimit: 256Mi } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        {{- include "relay.claim" $own.storage | nindent 8 }}
{{- end }}
