"""The event log, and the runtime that drives deciders over it.

Start with `runtime.py`, which turns a command into events. It keeps states in `state_cache.py`, and
reaches storage through the protocols in `stores.py`. `event_log.py`, `blobs.py` and `snapshots.py`
implement those on Postgres. `subscribers.py` follows the log, and `timers.py` wakes streams.
"""
