{{- range $pool, $given := .Values.pools }}
{{- $own := mergeOverwrite (deepCopy $.Values.defaults) (deepCopy $.Values.poolDefaults) ($given | default dict) }}
{{- $component := printf "spawner-%s" $pool }}
{{- $name := include "relay.name" (list $ $component) }}
{{- if gt (len $name) 52 }}
{{- fail (printf "A StatefulSet's name may have 52 characters, and %s has more. Shorten the pool's name, or set fullnameOverride." $name) }}
{{- end }}
{{- $tag := $.Values.image.agentsTag | default (printf "%s-agents" (include "relay.tag" $)) }}
{{- $image := $own.image | default (include "relay.image" (list $ $tag)) }}
{{- $it := dict "root" $ "service" "spawner" "component" $component "own" $own "image" $image }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "relay.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  serviceName: {{ include "relay.name" (list $ "spawners") }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "relay.selector" (list $ $component) | nindent 6 }}
  template:
    metadata:
      {{- include "relay.service.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "relay.service.pod" $it | nindent 6 }}
        - name: workspace
          persistentVolumeClaim:
            claimName: {{ $own.workspace.existingClaim | default $name | quote }}
      {{- if eq $own.workspace.accessMode "ReadWriteOnce" }}
      # The spawners of a pool share a file system, and only one node can mount this one.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "relay.selector" (list $ $component) | nindent 18 }}
      {{- else }}
      {{- include "relay.spread" (list $ $component) | nindent 6 }}
      {{- end }}
      {{- with $own.repositories }}
      initContainers:
        - name: clone
          args: [relay-clone, /workspace]
          {{- include "relay.service.anyContainer" $it | nindent 10 }}
            - name: GIT_REPOSITORIES
              value: >-
                {{- range $folder, $url := . }}
                {{ $folder }}={{ $url }}
                {{- end }}
      {{- end }}
      containers:
        - {{ include "relay.service.container" $it | indent 10 | trim }}
            - name: RELAY_SPAWNER_ID
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: RELAY_SPAWNER_POOL, value: {{ quote $pool }} }
            - { name: RELAY_SPAWNER_SLOTS, value: {{ quote $own.slots }} }
            - { name: RELAY_SPOOL_DIR, value: /var/lib/relay/spool }
            - { name: RELAY_WORK_DIR, value: /workspace/.relay }
            - { name: RELAY_GATEWAY_URL, value: "http://{{ include "relay.name" (list $ "gateway") }}:8080" }
  volumeClaimTemplates:
    - metadata: { name: spool }
      spec:
        {{- include "relay.claim" $own.spool | nindent 8 }}
{{- if not $own.workspace.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "relay.metadata" (list $ $component) | nindent 2 }}
  annotations:
    # It may hold work that was never pushed.
    helm.sh/resource-policy: keep
spec:
  {{- include "relay.claim" $own.workspace | nindent 2 }}
{{- end }}
---
{{ include "relay.service.scaling" $it }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "relay.metadata" (list . "spawners") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "relay.releaseSelector" . | nindent 4 }}
    relay/service: spawner
  ports:
    - { name: http, port: 8080, targetPort: http }
