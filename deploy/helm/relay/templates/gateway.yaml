apiVersion: v1
kind: Service
metadata:
  {{- include "relay.metadata" (list . "gateway") | nindent 2 }}
spec:
  selector:
    {{- include "relay.selector" (list . "gateway") | nindent 4 }}
  ports:
    - { name: http, port: 8080, targetPort: http }
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "relay.metadata" (list $ "gateway") | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote .tlsSecret }}
  {{- end }}
  rules:
    - host: {{ required "With ingress.enabled, set ingress.host." .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "relay.name" (list $ "gateway") }}
                port: { name: http }
{{- end }}
{{- end }}
