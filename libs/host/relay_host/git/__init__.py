"""Git repositories and worktrees on this host.

Start with `repository.py`, which runs git. `worktree.py` makes a worktree and keeps track of its
branch, and `cleanup.py` deletes folders without losing work. Which worktree a step gets is decided
above this layer, in `relay_harness.steps.attempts.worktrees`.
"""
