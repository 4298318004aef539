{{- range $service := list "gateway" "orchestrator" "router" "planrelay" "projector" }}
{{- $own := mergeOverwrite (deepCopy $.Values.defaults) (get $.Values.services $service | default dict) }}
{{- $image := include "relay.image" (list $ (include "relay.tag" $)) }}
{{- $it := dict "root" $ "service" $service "component" $service "own" $own "image" $image }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "relay.metadata" (list $ $service) | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "relay.selector" (list $ $service) | nindent 6 }}
  template:
    metadata:
      {{- include "relay.service.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "relay.service.pod" $it | nindent 6 }}
      {{- include "relay.spread" (list $ $service) | nindent 6 }}
      containers:
        - {{ include "relay.service.container" $it | indent 10 | trim }}
          {{- if eq $service "gateway" }}
            {{- include "relay.fromSecret" (list "RELAY_OWNER_TOKEN" (include "relay.secretName" $) "owner-token") | nindent 12 }}
            {{- $name := include "relay.name" (list $ "gateway") }}
            {{- $inNamespace := printf "%s.%s" $name $.Release.Namespace }}
            {{- $hosts := list "localhost" "127.0.0.1" "::1" $name $inNamespace (printf "%s.svc" $inNamespace) (printf "%s.svc.cluster.local" $inNamespace) $.Values.ingress.host }}
            - name: RELAY_ALLOWED_HOSTS
              value: {{ concat $hosts $.Values.allowedHosts | compact | join "," | quote }}
            {{- with include "relay.publicUrl" $ }}
            - { name: RELAY_PUBLIC_URL, value: {{ quote . }} }
            {{- end }}
          # Requests keep coming until every node has heard that the pod is leaving.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          {{- end }}
---
{{ include "relay.service.scaling" $it }}
{{- end }}
