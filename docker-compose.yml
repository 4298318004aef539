# Relay on one host. `make compose-up` writes .env and starts it. See docs/operations/deploying.md.
name: relay

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # Which rotates its files.

x-service: &service
  <<: *confined
  build:
    context: .
    dockerfile: deploy/Dockerfile
    target: relay
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  env_file:
    - { path: .env.relay, required: false }
  depends_on:
    migrate: { condition: service_completed_successfully }
    nats: { condition: service_healthy }
  healthcheck:
    test: [CMD, relay-ready]
    interval: 5s
    timeout: 5s
    start_period: 60s
  # Longer than RELAY_DRAIN_SECONDS, and the 5 s that a spawner needs after it.
  stop_grace_period: ${STOP_GRACE_PERIOD:-35s}

x-agents: &agents
  build:
    context: .
    dockerfile: deploy/Dockerfile
    target: agents
  env_file:
    - { path: .env.relay, required: false }
    - { path: .env.spawner, required: false }

x-database: &database
  RELAY_DATABASE_URL: postgresql://relay:${POSTGRES_PASSWORD:?Run make compose-up}@postgres:5432/relay

x-settings: &settings
  <<: *database
  RELAY_NATS_URL: nats://relay:${NATS_PASSWORD:?Run make compose-up}@nats:4222
  RELAY_METRICS_TOKEN: ${RELAY_METRICS_TOKEN:?Run make compose-up}
  RELAY_HOST: 0.0.0.0
  RELAY_PORT: 8080

x-settings-with-key: &settings-with-key
  <<: *settings
  RELAY_SECRET_KEY: ${RELAY_SECRET_KEY:?Run make compose-up}

services:
  postgres:
    <<: *confined
    image: postgres:17-bookworm
    user: postgres
    # A failed statement may hold a user's data, so none is logged.
    command: [postgres, -c, max_connections=200, -c, log_min_error_statement=panic]
    environment:
      POSTGRES_USER: relay
      POSTGRES_DB: relay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Run make compose-up}
      PGDATA: /var/lib/postgresql/data
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    healthcheck:
      # Over TCP, which the server that the image starts for its first setup does not answer.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=relay]
      interval: 5s
      timeout: 5s
      start_period: 60s
    stop_grace_period: 60s

  nats:
    <<: *confined
    image: nats:2.12.8-alpine
    # The server reads users' permissions only from a file, and their passwords are in .env.
    command: [sh, -c, "printenv NATS_CONFIG > /tmp/nats.conf && exec nats-server --config /tmp/nats.conf"]
    environment:
      NATS_CONFIG: |
        listen: 0.0.0.0:4222
        http: 127.0.0.1:8222
        # Not as a flag, which a reload would switch off.
        jetstream { store_dir: /data }
        authorization {
          users: [
            { user: relay, password: "${NATS_PASSWORD:?Run make compose-up}" }
            ${NATS_PUBLISHERS:-}
          ]
        }
    read_only: true
    tmpfs: [/tmp]
    volumes: ["nats:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, "-", "http://127.0.0.1:8222/healthz"]
      interval: 5s
      timeout: 5s
      start_period: 30s

  migrate:
    <<: *service
    command: [relay, migrate]
    environment: *database
    depends_on:
      postgres: { condition: service_healthy }
    restart: "no"
    healthcheck: { disable: true }

  gateway:
    <<: *service
    command: [relay, serve, gateway]
    environment:
      <<: *settings-with-key
      RELAY_OWNER_TOKEN: ${RELAY_OWNER_TOKEN:?Run make compose-up}
      RELAY_PUBLIC_URL: ${RELAY_PUBLIC_URL:-http://localhost:${GATEWAY_PORT:-8080}}
      RELAY_ALLOWED_HOSTS: gateway,localhost,127.0.0.1,${RELAY_ALLOWED_HOSTS:-::1}
      # An import may take 20 GiB, and /tmp is in memory.
      TMPDIR: /var/lib/relay
    volumes: ["uploads:/var/lib/relay"]
    ports: ["127.0.0.1:${GATEWAY_PORT:-8080}:8080"]

  orchestrator:
    <<: *service
    command: [relay, serve, orchestrator]
    environment: *settings-with-key

  router:
    <<: *service
    command: [relay, serve, router]
    environment: *settings

  planrelay:
    <<: *service
    command: [relay, serve, planrelay]
    environment: *settings-with-key

  projector:
    <<: *service
    command: [relay, serve, projector]
    environment:
      <<: *settings-with-key
      OTEL_EXPORTER_OTLP_ENDPOINT: ${TRACES_ENDPOINT:-}

  # Clones what GIT_REPOSITORIES, in .env.spawner, names and the workspace lacks.
  clone:
    <<: [*agents, *service]
    command: [relay-clone, /workspace]
    volumes:
      - workspace:/workspace
      - home:/home/relay
    depends_on: {}
    restart: "no"
    healthcheck: { disable: true }

  # Do not scale it: each spawner needs an id and a spool of its own.
  spawner:
    <<: [*agents, *service]
    command: [relay, serve, spawner]
    environment:
      <<: *settings-with-key
      RELAY_SPAWNER_ID: compose-spawner
      RELAY_SPOOL_DIR: /var/lib/relay/spool
      RELAY_WORK_DIR: /workspace/.relay
      RELAY_GATEWAY_URL: http://gateway:8080
    volumes:
      - spool:/var/lib/relay
      - workspace:/workspace
      - home:/home/relay
    # So it also stops before the services that its last steps and agents report to.
    depends_on:
      clone: { condition: service_completed_successfully }
      gateway: { condition: service_healthy }
      orchestrator: { condition: service_healthy }
      router: { condition: service_healthy }

  collector:
    <<: *confined
    profiles: [tracing]
    image: otel/opentelemetry-collector:0.140.0
    command: [--config, /etc/otelcol/collector.yaml]
    read_only: true
    volumes: ["./deploy/compose/collector.yaml:/etc/otelcol/collector.yaml:ro"]
    depends_on: [jaeger]

  jaeger:
    <<: *confined
    profiles: [tracing]
    image: jaegertracing/jaeger:2.19.0
    ports: ["127.0.0.1:${JAEGER_PORT:-16686}:16686"]

  # A profile cannot add a port to a service, so this one forwards it.
  nats-port:
    <<: *confined
    profiles: [publishers]
    image: alpine/socat:1.8.0.3
    entrypoint: [socat]
    command: ["TCP-LISTEN:4223,fork,reuseaddr,nodelay", "TCP:nats:4222,nodelay"]
    user: "65534:65534"
    read_only: true
    ports: ["${NATS_ADDRESS:-127.0.0.1:4222}:4223"]
    depends_on:
      nats: { condition: service_healthy }

volumes:
  postgres: # The event log: the one to back up.
  nats:
  uploads: # What the gateway is receiving.
  spool: # Results that the spawner has yet to report.
  workspace: # Repositories and worktrees.
  home: # Vendors' logins and conversations.
