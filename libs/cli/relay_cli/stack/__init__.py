"""The local stack: a private Postgres, a nats-server and the services, under one supervisor."""
