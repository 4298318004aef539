{{/* What every pod has. Takes (dict "root" $ "user" UID "own" ITS_VALUES). */}}
{{- define "relay.pod" -}}
serviceAccountName: {{ .own.serviceAccountName | default (include "relay.name" (list .root "pods")) }}
automountServiceAccountToken: false
{{- /* A Service named "relay" would otherwise set RELAY_PORT. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ .user }}
  runAsGroup: {{ .user }}
  fsGroup: {{ .user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.own $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "relay.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "relay.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "relay.selector" . | nindent 8 }}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "relay.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: { name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }} }
{{- end }}

{{/* Takes (list $ SERVER VARIABLE KEY). */}}
{{- define "relay.serverUrl" -}}
{{- $root := first . }}
{{- $server := get $root.Values (index . 1) }}
{{- if $server.bundled }}
{{- include "relay.fromSecret" (list (index . 2) (include "relay.secretName" $root) (last .)) }}
{{- else }}
{{- $advice := printf "With %[1]s.bundled false, set %[1]s.urlSecret.name or existingSecret." (index . 1) }}
{{- $secret := $server.urlSecret.name | default $root.Values.existingSecret | required $advice }}
{{- include "relay.fromSecret" (list (index . 2) $secret $server.urlSecret.key) }}
{{- end }}
{{- end }}

{{/* Takes a size, a storageClass and perhaps an accessMode. */}}
{{- define "relay.claim" -}}
accessModes: [{{ .accessMode | default "ReadWriteOnce" }}]
resources:
  requests: { storage: {{ .size }} }
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT MAX_UNAVAILABLE). */}}
{{- define "relay.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "relay.metadata" (initial .) | nindent 2 }}
spec:
  maxUnavailable: {{ last . }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "relay.selector" (initial .) | nindent 6 }}
{{- end }}
