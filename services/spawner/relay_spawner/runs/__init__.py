"""The part of the spawner that runs the attempts of steps.

Start at `worker`, which claims an attempt if `slots` has room, and runs it in its run's context
from `contexts`. `orchestrator` reports the outcome, and keeps it in the `spool` until the log has
it. `validators` runs a flow's validators for the other services.
"""
