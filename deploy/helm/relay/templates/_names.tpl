{{- define "relay.fullname" -}}
{{- $name := .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-relay" .Release.Name) (contains "relay" .Release.Name)) -}}
{{- if gt (len $name) 36 -}}
{{- fail (printf "The name %s has over 36 characters. Set a shorter fullnameOverride." $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* Takes (list $ COMPONENT), as do the next three. */}}
{{- define "relay.name" -}}
{{ include "relay.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "relay.selector" -}}
{{ include "relay.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "relay.labels" -}}
{{- $root := first . -}}
{{ include "relay.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "relay.metadata" -}}
name: {{ include "relay.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "relay.labels" . | nindent 2 }}
{{- end }}

{{- define "relay.releaseSelector" -}}
app.kubernetes.io/name: relay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "relay.secretName" -}}
{{ .Values.existingSecret | default (include "relay.name" (list . "secrets")) }}
{{- end }}

{{- define "relay.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{ .Values.publicUrl }}
{{- else if .Values.ingress.enabled -}}
http{{ if .Values.ingress.tlsSecret }}s{{ end }}://{{ .Values.ingress.host }}
{{- end -}}
{{- end }}

{{/* Takes (list $ TAG). */}}
{{- define "relay.image" -}}
{{- $repository := (first .).Values.image.repository -}}
{{ required "Set image.repository to where you pushed the images. See docs/operations/deploying.md." $repository }}:{{ last . }}
{{- end }}

{{- define "relay.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
