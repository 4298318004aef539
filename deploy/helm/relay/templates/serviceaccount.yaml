apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "relay.metadata" (list . "pods") | nindent 2 }}
automountServiceAccountToken: false
