"""The local stack: a private Postgres, a nats-server and the services, under one supervisor.

Start at `control`, which has `up` and `down`. `plan` decides what should run, and `supervisor`
keeps it running. `layout` and `state` describe the stack's files, `programs` and `processes` start
and find its processes, and `health` probes them.

All state is in files under RELAY_HOME, so any command, and the supervisor, may be killed at any
point.
"""
