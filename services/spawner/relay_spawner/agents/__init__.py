"""The part of the spawner that hosts live agents. It alone appends to their streams.

Start at `service`, which puts the parts together. `handlers` admits an agent, and `host` runs an
`incarnation` for each process of it, as `launcher` prepares it. An incarnation gets its messages
from `delivery`, sends its events to the log through `store`, and its bytes through `output`.
`steps` runs the `agent` step of a flow on top of all this.
"""
