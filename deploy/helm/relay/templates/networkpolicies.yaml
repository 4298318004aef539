{{/* A selector of this release's pods of Relay's own. Takes (list $ SERVICE...); with none, all. */}}
{{- define "relay.podsOf" -}}
podSelector:
  matchLabels:
    {{- include "relay.releaseSelector" (first .) | nindent 4 }}
  matchExpressions:
    {{- with rest . }}
    - { key: relay/service, operator: In, values: {{ toJson . }} }
    {{- else }}
    - { key: relay/service, operator: Exists }
    {{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "relay.podsIn" -}}
podSelector:
  matchLabels:
    {{- include "relay.selector" . | nindent 4 }}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
# Nothing comes in, but for scrapes and what the other policies allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "relay.metadata" (list $ "services") | nindent 2 }}
spec:
  {{- include "relay.podsOf" (list $) | nindent 2 }}
  policyTypes: [Ingress]
  {{- with .metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{ port: 8080 }]
  {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "relay.metadata" (list $ "gateway") | nindent 2 }}
spec:
  {{- include "relay.podsIn" (list $ "gateway") | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }]
      {{- with .gatewayFrom }}
      from:
        - {{ include "relay.podsOf" (list $ "spawner") | indent 10 | trim }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "relay.metadata" (list $ "spawners") | nindent 2 }}
spec:
  {{- include "relay.podsOf" (list $ "spawner") | nindent 2 }}
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - podSelector:
            matchLabels:
              {{- include "relay.releaseSelector" $ | nindent 14 }}
    {{- range .spawnerEgress }}
    - {{ toJson . }}
    {{- end }}
{{- if $.Values.postgres.bundled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "relay.metadata" (list $ "postgres") | nindent 2 }}
spec:
  {{- include "relay.podsIn" (list $ "postgres") | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 5432 }]
      from:
        - {{ include "relay.podsOf" (list $) | indent 10 | trim }}
{{- end }}
{{- if $.Values.nats.bundled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "relay.metadata" (list $ "nats") | nindent 2 }}
spec:
  {{- include "relay.podsIn" (list $ "nats") | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 4222 }]
      from:
        - {{ include "relay.podsOf" (list $) | indent 10 | trim }}
        {{- range .natsFrom }}
        - {{ toJson . }}
        {{- end }}
    - ports: [{ port: 6222 }]
      from:
        - {{ include "relay.podsIn" (list $ "nats") | indent 10 | trim }}
{{- end }}
{{- end }}
{{- end }}
