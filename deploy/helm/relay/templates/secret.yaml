{{- /*
Made once, by a hook. So it is no part of any revision, and no upgrade, rollback or uninstall
changes it: the volumes outlive those too, and are of no use without it.
*/}}
{{- $name := include "relay.secretName" . }}
{{- if not (or .Values.existingSecret (lookup "v1" "Secret" .Release.Namespace $name)) }}
{{- if lookup "v1" "ServiceAccount" .Release.Namespace (include "relay.name" (list . "pods")) }}
{{- fail (printf "The Secret %s is gone, and a new one would not open the data. Restore it, or set existingSecret." $name) }}
{{- end }}
{{- /* With a cluster, even an empty list is an object. With none, every lookup is empty. */}}
{{- if not (lookup "v1" "Secret" .Release.Namespace "") }}
{{- fail "Rendered with no cluster, as by Argo CD or `helm template`, the chart would replace its secrets each time, and new ones would not open the data. Set existingSecret, or pass --dry-run=server." }}
{{- end }}
{{- $postgres := randAlphaNum 48 }}
{{- $nats := randAlphaNum 48 }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "relay.metadata" (list . "secrets") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
stringData:
  secret-key: {{ randAlphaNum 64 | quote }}
  owner-token: {{ randAlphaNum 48 | quote }}
  metrics-token: {{ randAlphaNum 48 | quote }}
  postgres-password: {{ quote $postgres }}
  nats-password: {{ quote $nats }}
  # Whole, since a spawner keeps these two variables from its steps, and would pass on their parts.
  database-url: postgresql://relay:{{ $postgres }}@{{ include "relay.name" (list . "postgres") }}:5432/relay
  nats-url: nats://relay:{{ $nats }}@{{ include "relay.name" (list . "nats") }}:4222
{{- end }}
