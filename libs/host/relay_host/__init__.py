"""What Relay needs from the operating system. It knows no vendor, and no rule of a run.

`processes/` starts child processes and makes sure that they end. `terminal/` is a pseudo-terminal
and its screen. `git/` makes and removes worktrees. `files.py` reads and writes files safely. Start
with `processes/launcher.py`.
"""
