"""`relay attach`, on a real pseudo-terminal."""

import fcntl
import os
import signal
import subprocess
import termios
from contextlib import contextmanager
from select import select

import pytest

from relay_host.terminal.screen import BRACKETED_PASTE, Screen
from relay_proto.agents.values import TerminalSize
from tests.support.bots import SECONDS, ready_bot, shows, soon, team
from tests.support.stacks import RELAY, eventually

FULL_SCREEN = r"printf '\033[?1049h\033[?2004h\033[?1000h\033[?25lFull screen.'; cat"


class Terminal:
    def __init__(self):
        self.near, self.far = os.openpty()
        self.screen = Screen(TerminalSize())
        self.resize(24, 80)
        self.settings = termios.tcgetattr(self.far)

    def resize(self, rows, columns):
        self.screen.resize(TerminalSize(rows=rows, columns=columns))
        termios.tcsetwinsize(self.near, (rows, columns))

    def type(self, keys):
        os.write(self.near, keys)

    def text(self):
        while select([self.near], [], [], 0)[0]:
            self.screen.feed(os.read(self.near, 65536))
        return self.screen.text()

    def shows(self, text):
        eventually(lambda: text in self.text())

    def is_restored(self):
        self.text()
        modes_are_back = self.screen.modes == Screen(TerminalSize()).modes
        return modes_are_back and termios.tcgetattr(self.far) == self.settings


@contextmanager
def attached(relay, name):
    terminal = Terminal()
    with subprocess.Popen(
        [*RELAY, "attach", name],
        env=relay.environment(),
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal.far),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        try:
            yield terminal, process
        finally:
            process.kill()
            os.close(terminal.near)
            os.close(terminal.far)


async def test_a_person_sees_the_screen_types_resizes_and_detaches(relay, tmp_path):
    async with team() as sdk:
        bot = await ready_bot(sdk, task="From before.")
        await bot.wait_for_idle(SECONDS)
        with attached(relay, "bot") as (terminal, process):
            terminal.shows("Heard.")
            terminal.shows("Ctrl-] detaches")
            terminal.type(b"size\r")
            terminal.shows("It is 24 80.")
            terminal.resize(30, 100)

            def has_grown():
                terminal.type(b"size\r")
                return "It is 30 100." in terminal.text()

            eventually(has_grown)

            terminal.type(b"toil\r")
            await soon((tmp_path / "working").exists)
            terminal.type(b"\x03")  # It is for the agent, and does not end the command.
            terminal.type("Café\r".encode() + b"\x1dNot for the agent.\r")
            terminal.shows("Detached. Bot goes on.")
            assert (process.wait(), terminal.is_restored()) == (0, True)
        await shows(bot, "Café")
        await bot.wait_for_idle(SECONDS)
        assert "Not for" not in await bot.output()


@pytest.mark.parametrize(("ending", "code"), [("signal", 143), ("release", 0)])
async def test_the_terminal_is_restored_however_it_ends(relay, ending, code):
    async with team() as sdk:
        agent = await sdk.spawn_agent(cli="sh", args=["-c", FULL_SCREEN])
        await shows(agent, "Full screen.")
        with attached(relay, "Sh") as (terminal, process):
            terminal.shows("Full screen.")
            eventually(lambda: terminal.text() and BRACKETED_PASTE in terminal.screen.modes)
            assert not terminal.is_restored()
            if ending == "signal":
                process.send_signal(signal.SIGTERM)
                terminal.shows("Sh goes on.")
            else:
                await agent.release()
                terminal.shows("Sh has ended.")
            assert (process.wait(), terminal.is_restored()) == (code, True)
            assert "Full screen." not in terminal.text()


def test_it_needs_a_terminal(relay):
    assert "`relay screen NAME`" in relay.refusal("attach", "Bot", exits=2)
