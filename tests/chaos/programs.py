"""What the load runs. Each leaves evidence of its own in one ledger, which Relay never reads."""

import sys

_NOTE = """
import fcntl, json, os, time

def note(**facts):
    line = json.dumps({**facts, "time": time.time()}) + "\\n"
    ledger = os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(ledger, line.encode())
    os.close(ledger)
"""

_STEP = """
run, step = os.environ["RELAY_RUN_ID"], os.environ["RELAY_STEP_ID"]
who = {"run": run, "step": step, "attempt": int(os.environ["RELAY_ATTEMPT"])}
lock = os.open(f"{os.environ['CHAOS_LEDGER']}.locks/{run}.{step}", os.O_RDWR | os.O_CREAT)
try:  # Its child inherits the lock, so it is free only when all of an earlier attempt has ended.
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    note(what="overlapped", **who)
if not os.fork():
    os.setsid()
    time.sleep(600)
    os._exit(0)
note(what="began", **who)
time.sleep(float(os.environ["SECONDS_TO_WORK"]))
print(json.dumps(who))
"""

_AGENT = """
import re, tty
tty.setraw(0, 0)
while True:
    os.write(1, b"ready> ")
    line = b""
    while not line.endswith(b"\\r"):
        line += os.read(0, 65536) or os._exit(0)
    for id in re.findall(r"\\[relay message id=(\\w+)", line.decode()):
        note(what="typed", agent=os.environ["RELAY_AGENT"], message=id)
    os.write(1, b"\\r\\x1b[2K")
"""

PRICE = 0.25
PROVIDER = f"""{_NOTE}
import asyncio
from relay import InvocationResponse, Provider

class Paid(Provider):
    name = "paid"

    async def invoke(self, request, context):
        who = dict(run=context.run_id, step=context.step_id, attempt=context.attempt)
        note(what="began", paid={PRICE}, **who)
        await asyncio.sleep(0.1)
        return InvocationResponse(text=json.dumps(who), model="paid-1", cost_usd={PRICE})
"""

MARK = "chaos-program"
"""On the command line of each, so that one which is left behind can be found."""


def command(source, ledger):
    return [sys.executable, "-I", "-S", "-c", _NOTE + source, MARK, str(ledger)]


def step_command(ledger):
    return command(_STEP, ledger)


def agent_harness(ledger):
    return {"command": command(_AGENT, ledger), "ready": "^ready> $"}
