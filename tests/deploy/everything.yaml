# Values that turn on what the defaults leave off.
image: { repository: registry.example.com/relay, tag: "9", pullSecrets: [registry] }
existingSecret: ours
allowedHosts: [relay.internal]
drainSeconds: 600
ingress:
  enabled: true
  host: relay.example.com
  className: traefik
  tlsSecret: certificate
  annotations: { cert-manager.io/cluster-issuer: ours }
defaults:
  env: { RELAY_MAX_STEPS: "10000" }
  podAnnotations: { prometheus.io/scrape: "true" }
  podLabels: { team: tools }
  nodeSelector: { kubernetes.io/os: linux }
services:
  gateway:
    autoscaling: { enabled: true }
  router: { replicas: 3, maxUnavailable: 50%, priorityClassName: high }
  projector:
    env: { OTEL_EXPORTER_OTLP_ENDPOINT: "http://collector:4318" }
pools:
  default:
    replicas: 2
    envFromSecrets: [logins]
    repositories: { api: "https://example.com/api.git", web: "https://example.com/web.git" }
  gpu:
    image: registry.example.com/relay-gpu:1
    autoscaling: { enabled: true, maxReplicas: 4 }
    tolerations: [{ key: gpu, operator: Exists }]
    workspace: { accessMode: ReadWriteMany, storageClass: nfs }
    volumes: [{ name: cache, emptyDir: {} }]
    volumeMounts: [{ name: cache, mountPath: /cache }]
postgres:
  bundled: false
  urlSecret: { name: database, key: uri }
  caSecret: authority
nats:
  bundled: false
  replicas: 3
  caSecret: authority
networkPolicy:
  gatewayFrom: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: ingress } } }]
  metricsFrom: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]
