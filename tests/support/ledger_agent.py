"""An agent that leaves evidence in its working directory, in `NAME.ledger`.

It notes that it began, and the id of each message that it reads. After one that says `hold` it is
busy for good. It has a child, and neither ends when the terminal hangs up.
"""

import fcntl
import json
import os
import re
import signal
import termios
import tty

name = os.environ["RELAY_AGENT"]
ledger = os.open(f"{name}.ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(what, value):
    os.write(ledger, f"{json.dumps({what: value})}\n".encode())


def stay():
    signal.alarm(300)  # So that a failed test leaves nothing for good.
    signal.pause()


def read_line():
    line = b""
    while not line.endswith(b"\r"):
        try:
            line += os.read(0, 65536) or stay()
        except OSError:
            stay()
    return line.decode()


signal.signal(signal.SIGHUP, signal.SIG_IGN)
# The child inherits this lock, so it is free only when all of an earlier life has ended.
try:
    fcntl.flock(os.open(f"{name}.lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    note("overlapped", os.getpid())
if not (child := os.fork()):
    os.setsid()
    stay()
note("began", [os.getpid(), child])
tty.setraw(0, termios.TCSANOW)
while True:
    os.write(1, b"ready> ")
    line = read_line()
    for id in re.findall(r"\[relay message id=(\w+)", line):
        note("got", id)
    os.write(1, b"\r\x1b[2K")
    if "hold" in line:
        os.write(1, b"Holding.\r\n")
        stay()
