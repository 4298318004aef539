{{- if .Values.nats.bundled }}
{{- $own := .Values.nats }}
{{- $it := list . "nats" }}
{{- $name := include "relay.name" $it }}
{{- $peers := include "relay.name" (list . "nats-peers") }}
apiVersion: v1
kind: Service
metadata:
  {{- include "relay.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "relay.selector" $it | nindent 4 }}
  ports:
    - { name: client, port: 4222, targetPort: client }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "relay.metadata" (list . "nats-peers") | nindent 2 }}
spec:
  clusterIP: None
  # The servers must find each other to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "relay.selector" $it | nindent 4 }}
  ports:
    - { name: cluster, port: 6222, targetPort: cluster }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "relay.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  serviceName: {{ $peers }}
  podManagementPolicy: Parallel
  # Time for a restarted server to catch up, before the next one goes.
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "relay.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "relay.selector" $it | nindent 8 }}
    spec:
      {{- include "relay.pod" (dict "root" . "user" 10001 "own" $own) | nindent 6 }}
      {{- include "relay.spread" $it | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote $own.image }}
          # The server reads users' permissions only from a file, and their passwords are in Secrets.
          command: [sh, -c, "printenv NATS_CONFIG > /tmp/nats.conf && exec nats-server --config /tmp/nats.conf"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- include "relay.fromSecret" (list "PASSWORD" (include "relay.secretName" .) "nats-password") | nindent 12 }}
            {{- with $own.publishersSecret }}
            {{- include "relay.fromSecret" (list "PUBLISHERS" . "users") | nindent 12 }}
            {{- end }}
            - name: NATS_CONFIG
              value: |
                server_name: "$(POD_NAME)"
                listen: 0.0.0.0:4222
                http: 0.0.0.0:8222
                jetstream { store_dir: /data }
                authorization {
                  users: [
                    { user: relay, password: "$(PASSWORD)" }
                    {{- if $own.publishersSecret }}
                    $(PUBLISHERS)
                    {{- end }}
                  ]
                }
                {{- if gt (int $own.replicas) 1 }}
                cluster {
                  name: relay
                  listen: 0.0.0.0:6222
                  no_advertise: true
                  authorization { user: route, password: "$(PASSWORD)" }
                  routes: [
                    {{- range until (int $own.replicas) }}
                    "nats://route:$(PASSWORD)@{{ $name }}-{{ . }}.{{ $peers }}:6222"
                    {{- end }}
                  ]
                }
                {{- end }}
          ports:
            - { name: client, containerPort: 4222 }
            - { name: cluster, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          livenessProbe:
            httpGet: { path: /varz, port: monitor }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: "/healthz?js-server-only=true", port: monitor }
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson $own.resources }}
          {{- include "relay.confined" . | nindent 10 }}
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: data, mountPath: /data }
      volumes:
        - { name: tmp, emptyDir: { medium: Memory } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        {{- include "relay.claim" $own.storage | nindent 8 }}
---
{{ include "relay.budget" (list . "nats" 1) }}
{{- end }}
