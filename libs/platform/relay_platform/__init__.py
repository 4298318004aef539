"""The infrastructure that every service stands on.

Its packages:
    log/: The event log, and the runtime that drives deciders over it.
    bus/: Commands, commit hints and work queues on NATS.
    postgres/: Connections, and the tables outside the log.
    service/: A service's process, from its settings to its drain.
    runs/: Starting, resuming and forking a run, and its waits. The SDK uses these too.
    workspaces/: Export, import and prune.
    migrations/: The database's schema.

Start with `log/runtime.py`, and then read `service/process.py`.
"""
