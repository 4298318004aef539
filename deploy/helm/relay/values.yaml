# docs/operations/deploying.md explains these, and values.schema.json checks them.

image:
  # Where you pushed the images that deploy/Dockerfile builds. Required.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  # The `agents` target, which spawners run. By default, the tag with "-agents" added.
  agentsTag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Starts every object's name. By default, the release's name, with "-relay" if it lacks that.
fullnameOverride: ""

# A Secret of yours, instead of a generated one. Set it if your tool only renders the chart, as
# Argo CD and `helm template` do. Its keys: secret-key, owner-token, metrics-token, database-url
# and nats-url, and postgres-password and nats-password for the bundled servers.
existingSecret: ""

# The address in links. By default, the ingress's.
publicUrl: ""
# More names by which the gateway may be reached.
allowedHosts: []
# How long a stopping service may finish its work. Grace periods follow from it.
drainSeconds: 25

# What every service and pool starts from. Each may override any of it.
defaults:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 192Mi }
    limits: { memory: 1Gi }
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 6
    cpuPercent: 75
  # For the disruption budget.
  maxUnavailable: 1
  # Variables, such as RELAY_MAX_STEPS: "10000".
  env: {}
  # Secrets whose keys all become variables.
  envFromSecrets: []
  # By default, the chart's own, which has no rights.
  serviceAccountName: ""
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  volumes: []
  volumeMounts: []

services:
  gateway: {}
  orchestrator: {}
  router: {}
  planrelay: {}
  # It alone reads the OTEL_* variables.
  projector: {}

# What every pool starts from, on top of `defaults`.
poolDefaults:
  # An image of your own, built FROM the agents image, with your projects' tools.
  image: ""
  replicas: 1
  # How many attempts each spawner runs at once.
  slots: 8
  resources:
    requests: { cpu: "1", memory: 2Gi }
    limits: { memory: 8Gi }
  autoscaling:
    minReplicas: 1
  # NAME: URL. Each is cloned to /workspace/NAME, if that is missing.
  repositories: {}
  # One volume for the whole pool. It holds /workspace and the home, and outlives the release.
  workspace:
    existingClaim: ""
    # ReadWriteOnce keeps the pool on one node. ReadWriteMany lets it spread.
    accessMode: ReadWriteOnce
    size: 20Gi
    storageClass: ""
  # One volume for each spawner.
  spool:
    size: 2Gi
    storageClass: ""

# Pools of spawners, by name.
pools:
  default: {}

ingress:
  enabled: false
  host: ""
  className: ""
  # The Secret with the host's certificate.
  tlsSecret: ""
  annotations: {}

postgres:
  # One server, with no standby and no backups.
  bundled: true
  image: postgres:17-bookworm
  maxConnections: 300
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { memory: 2Gi }
  storage: { size: 20Gi, storageClass: "" }
  nodeSelector: {}
  tolerations: []
  # With bundled: false, the Secret that has the URL. By default, existingSecret.
  urlSecret: { name: "", key: database-url }
  # A Secret whose ca.crt is mounted as /etc/relay/postgres/ca.crt, for the URL's sslrootcert.
  caSecret: ""

nats:
  bundled: true
  # 1, or 3 for a cluster. With bundled: false, how many copies JetStream keeps.
  replicas: 1
  image: nats:2.12.8-alpine
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
  storage: { size: 2Gi, storageClass: "" }
  nodeSelector: {}
  tolerations: []
  # A Secret whose key `users` has the entries of `relay nats-user create`, with commas between.
  publishersSecret: ""
  # With bundled: false, the Secret that has the URL. By default, existingSecret.
  urlSecret: { name: "", key: nats-url }
  # A Secret whose ca.crt signed the servers' certificates.
  caSecret: ""

networkPolicy:
  enabled: true
  # These three take a NetworkPolicy's peers.
  # Who may reach the gateway, besides the spawners. If empty, anyone.
  gatewayFrom: []
  # Who may scrape the services, and who may publish to the bundled NATS. If empty, nobody.
  metricsFrom: []
  natsFrom: []
  # Where steps and agents may connect, besides DNS and Relay itself: a NetworkPolicy's rules.
  # By default, anywhere but the link-local addresses on which clouds serve a node's credentials.
  spawnerEgress:
    - to:
        - namespaceSelector: {}
        - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
        - ipBlock: { cidr: "2000::/3" }
