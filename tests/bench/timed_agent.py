"""The program that both products run as an agent: `timed_agent.py FIFO`.

It echoes what it reads, and shows a new prompt after Enter. For each text that ends in `<number>`,
it writes to the FIFO that number, and when the last of the text was read.
"""

import os
import re
import sys
import termios
import time
import tty

arrivals = os.open(sys.argv[1], os.O_WRONLY)
tty.setraw(0, termios.TCSANOW)
os.write(1, b"->pty:ready\r\n> ")  # The first line is the sign that Agent Relay looks for.
unmatched = b""
while data := os.read(0, 65536):
    now = time.monotonic()
    *found, rest = re.split(rb"<(\d+)>", unmatched + data)
    unmatched = rest[-16:]
    for number in found[1::2]:
        os.write(arrivals, b"%s %f\n" % (number, now))
    sys.stdout.buffer.write(re.sub(rb"\r\n?|\n", b"\r\n", data) + b"> " * data.endswith(b"\r"))
    sys.stdout.flush()
