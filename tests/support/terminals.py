"""Sessions with short or long patience, and what the fake terminal program has read."""

import os
import signal

from relay_harness.sessions.pty.base import IDLE, ActivityReading, TerminalSession
from relay_harness.sessions.pty.generic import GenericTerminal
from tests.support.sessions import mail

PROMPT, DIALOG = "^> ", r"Proceed\?"
A_TURN = ["busy", "turn", "idle"]


class Patient(GenericTerminal):
    """No load on the machine makes it give up."""

    receipt_seconds = 60


class Hasty(GenericTerminal):
    receipt_seconds = unrecognised_seconds = 0.1


class Eager(Patient):
    enter_again_seconds = 0.05


class Vendor(TerminalSession):
    """It never sees a receipt, and knows the screen only with a prompt on top or with a dialog."""

    enter_again_seconds = 0.05
    receipt_seconds = 60

    def read_activity(self):
        if "Proceed?" in self.screen():
            return ActivityReading("blocked", "It asks.")
        return IDLE if self.screen().startswith(">") else None

    def has_taken(self, _):
        return False

    def is_in_box(self, _):
        return True


def noted(agent, name):
    file = agent.session.launch.cwd / name
    return file.read_bytes() if file.exists() else b""


def lines(agent):
    return noted(agent, "lines").decode().split("\0")[:-1]


def let_go_on(agent):
    os.kill(int(noted(agent, "pid")), signal.SIGUSR1)


async def deliver(agent, body):
    """Gives the text, once it is confirmed and the program is idle again."""
    await agent.takes_input()
    text, marker = mail(body)
    assert await agent.session.submit(text, marker) == "confirmed"
    await agent.takes_input()
    return text
