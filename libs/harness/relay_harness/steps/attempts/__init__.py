"""What the attempts of all kinds of step share.

Start with `execution.py`, which takes one attempt from its assignment to its outcome. `context.py`
is what it gives to the module of the step's kind, and `run_context.py` is what the attempts of one
run have in common on a host. The other modules each do one part of an attempt: its worktree,
subagents, transcript, spend, outputs and validators.
"""
