"""Child processes that end with their attempt or agent, and never outlive their spawner.

Start with `launcher.py`, which runs a program for a step. It rests on `guarded_process.py`, which
joins three safeguards: `tree.py` finds and ends everything that a program started, `step_lock.py`
keeps two attempts from overlapping, and `guardian.py` cleans up after a spawner that died. Apart
from these, `workers.py` runs slow computations outside the event loop's process.

In this package a launch is one start of a program, and a session is a POSIX session.
"""
