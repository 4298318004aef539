"""A step that leaves evidence in its working directory: `ledger_step.py NAME [--stubborn]`.

It starts descendants that never end, notes that it began, waits while `NAME.gate` is locked, and
prints its result. With `--stubborn`, the first attempt's descendants ignore TERM.
"""

import fcntl
import json
import os
import signal
import sys

name, attempt = sys.argv[1], int(os.environ["RELAY_ATTEMPT"])


def note(what):
    line = json.dumps({"step": name, "attempt": attempt, "what": what})
    os.write(os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT), f"{line}\n".encode())


def leave_a_grandchild(setsid):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    if setsid:
        os.setsid()
    if "--stubborn" in sys.argv and attempt == 1:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not os.fork():
        signal.alarm(300)  # So that a failed test leaves nothing for good.
        signal.pause()
    os._exit(0)


# Descendants inherit this lock, so it is free only when all of an earlier attempt has ended.
try:
    fcntl.flock(os.open(f"{name}.lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    note("overlapped")
leave_a_grandchild(setsid=False)
leave_a_grandchild(setsid=True)
note("began")
fcntl.flock(os.open(f"{name}.gate", os.O_RDWR | os.O_CREAT), fcntl.LOCK_SH)
before = [value for key, value in sorted(os.environ.items()) if key.startswith("AFTER_")]
print(json.dumps(" ".join([*before, name])))
