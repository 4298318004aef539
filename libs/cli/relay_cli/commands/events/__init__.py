"""The commands for events that come in and go out.

Start at `emit`, which publishes an event. `trigger` acts on events, `hooks` has both hooks (in) and
webhooks (out), and `nats_user` lets another system publish over NATS.
"""
