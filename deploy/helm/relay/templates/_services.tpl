{{/*
The parts that Relay's own services share. Each takes
(dict "root" $ "service" SERVICE "component" COMPONENT "own" ITS_VALUES "image" IMAGE).
*/}}

{{- define "relay.service.podMetadata" -}}
labels:
  {{- include "relay.labels" (list .root .component) | nindent 2 }}
  relay/service: {{ .service }}
  {{- with .own.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .own.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Ends in the middle of `env`, so that the caller can add to it. */}}
{{- define "relay.service.anyContainer" -}}
image: {{ quote .image }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
{{ include "relay.confined" . }}
resources: {{ toJson .own.resources }}
volumeMounts:
  - { name: tmp, mountPath: /tmp }
  {{- range $server := list "postgres" "nats" }}
  {{- if (get $.root.Values $server).caSecret }}
  - { name: {{ $server }}-ca, mountPath: /etc/relay/{{ $server }}, readOnly: true }
  {{- end }}
  {{- end }}
  {{- if eq .service "spawner" }}
  - { name: spool, mountPath: /var/lib/relay }
  - { name: workspace, subPath: workspace, mountPath: /workspace }
  - { name: workspace, subPath: home, mountPath: /home/relay }
  {{- end }}
  {{- range .own.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- with .own.envFromSecrets }}
envFrom:
  {{- range . }}
  - secretRef: { name: {{ quote . }} }
  {{- end }}
{{- end }}
env:
  {{- range $name, $value := .own.env }}
  - { name: {{ quote $name }}, value: {{ quote $value }} }
  {{- end }}
{{- end }}

{{/* Likewise ends in the middle of `env`. */}}
{{- define "relay.service.container" -}}
{{- $values := .root.Values }}
{{- $secret := include "relay.secretName" .root -}}
name: {{ .service }}
args: [relay, serve, {{ .service }}]
ports:
  - { name: http, containerPort: 8080 }
{{- /* /healthz answers while a service migrates or waits for a server, so neither restarts it. */}}
startupProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: { path: /healthz, port: http }
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: http }
  periodSeconds: 5
  timeoutSeconds: 3
{{ include "relay.service.anyContainer" . }}
  - { name: RELAY_HOST, value: "0.0.0.0" }
  - { name: RELAY_PORT, value: "8080" }
  - { name: RELAY_DRAIN_SECONDS, value: {{ $values.drainSeconds | int | quote }} }
  - { name: RELAY_NATS_REPLICAS, value: {{ quote $values.nats.replicas }} }
  {{- if $values.nats.caSecret }}
  - { name: RELAY_NATS_CA_FILE, value: /etc/relay/nats/ca.crt }
  {{- end }}
  {{- include "relay.serverUrl" (list .root "postgres" "RELAY_DATABASE_URL" "database-url") | nindent 2 }}
  {{- include "relay.serverUrl" (list .root "nats" "RELAY_NATS_URL" "nats-url") | nindent 2 }}
  {{- include "relay.fromSecret" (list "RELAY_METRICS_TOKEN" $secret "metrics-token") | nindent 2 }}
  {{- if ne .service "router" }}
  {{- include "relay.fromSecret" (list "RELAY_SECRET_KEY" $secret "secret-key") | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Ends in the middle of `volumes`. */}}
{{- define "relay.service.pod" -}}
{{ include "relay.pod" (dict "root" .root "user" 10001 "own" .own) }}
{{- /* Besides draining, a gateway waits 5 s before, and a spawner takes 5 s after. */}}
terminationGracePeriodSeconds: {{ add .root.Values.drainSeconds 10 }}
volumes:
  - { name: tmp, emptyDir: {} }
  {{- range $server := list "postgres" "nats" }}
  {{- with (get $.root.Values $server).caSecret }}
  - name: {{ $server }}-ca
    secret:
      secretName: {{ quote . }}
      items: [{ key: ca.crt, path: ca.crt }]
  {{- end }}
  {{- end }}
  {{- range .own.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Its disruption budget, and its autoscaler. */}}
{{- define "relay.service.scaling" -}}
{{ include "relay.budget" (list .root .component .own.maxUnavailable) }}
{{- if .own.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "relay.metadata" (list .root .component) | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ eq .service "spawner" | ternary "StatefulSet" "Deployment" }}
    name: {{ include "relay.name" (list .root .component) }}
  minReplicas: {{ .own.autoscaling.minReplicas }}
  maxReplicas: {{ .own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ .own.autoscaling.cpuPercent }} }
{{- end }}
{{- end }}
