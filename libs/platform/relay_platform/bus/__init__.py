"""NATS, which carries commands, commit hints and work between the services.

Start with `client.py`, which sends and serves commands. `commits.py` tells processes that the log
has grown, `jetstream.py` has the work queues, and `servers.py` reads the settings. The subjects are
in `relay_proto.subjects`.
"""
