"""NATS, which carries commands, commit hints and work between the services.

Start with `client.py`, which sends and serves commands. `commits.py` tells processes that the log
has grown, `jetstream.py` has the work queues, and `servers.py` reads the settings. The subjects are
in `relay_proto.subjects`.

A spawn and a value for a flow's validators go to a pool, on `relay.cmd.spawner.spawn.<pool>` and
`relay.cmd.spawner.validate.<pool>`, because only a spawner of the pool can check the CLI and the
folder at once. Readers pull output by offset, so a late reader misses nothing and an absent reader
costs nothing.
"""
