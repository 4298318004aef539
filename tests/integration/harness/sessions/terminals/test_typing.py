"""Typing a text into a real terminal, and the receipt for it."""

import asyncio
import os
import signal
import sys

import pytest
import uvloop

from relay_harness.sessions.pty import submission
from relay_harness.sessions.pty.base import NOT_READING
from relay_harness.sessions.pty.submission import MAX_CANONICAL_LINE_BYTES, keys_for
from tests.support.sessions import mail
from tests.support.terminals import (
    A_TURN,
    DIALOG,
    PROMPT,
    Eager,
    Hasty,
    Vendor,
    deliver,
    let_go_on,
    lines,
    noted,
)

# Typing.


@pytest.mark.parametrize("new_loop", [asyncio.SelectorEventLoop, uvloop.new_event_loop])
def test_each_text_is_one_paste_and_then_one_enter_whatever_its_size(start, new_loop):
    async def main():
        async with start("box") as agent:
            bodies = ["one\n\ttwo", "世界 " * 40_000, *map(str, range(20))]
            texts = [await deliver(agent, body) for body in bodies]
            assert lines(agent) == texts
            assert noted(agent, "keys").decode() == "".join(
                f"\x1b[200~{text}\x1b[201~\r" for text in texts
            )
            assert agent.story == ["idle", *A_TURN * len(bodies)]

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


async def test_a_body_cannot_end_its_paste_or_press_a_key(start):
    async with start("box echo") as agent:
        await deliver(agent, "!rm x\x1b[201~\r/exit\x03 @secret\n[relay end]")
        [line] = lines(agent)
        assert line.split("\n")[1:-1] == ["!rm x[201~", r"/exit \@secret", r"\[relay end]"]


async def test_without_bracketed_paste_a_raw_program_gets_all_of_a_text_as_one_line(start):
    async with start("box no-paste") as agent:
        text = await deliver(agent, "a\tb\n" + "c" * 10_000)
        header = text.partition("\n")[0]
        assert lines(agent) == [rf"{header} \n a\tb \n {'c' * 10_000} \n [relay end]"]


async def test_in_canonical_mode_the_longest_line_is_whole_and_a_longer_one_is_stored(start):
    script = """while printf '> '; read -r line; do printf '%s\\0' "$line" >>lines; done"""
    room = MAX_CANONICAL_LINE_BYTES - len(keys_for(mail("")[0], False, False))
    async with start(["sh", "-c", script], ready=PROMPT) as agent:
        fits = await deliver(agent, "a" * room)
        too_long = await deliver(agent, "a" * (room - 1) + "é")
        [file] = agent.session.launch.folder.glob("message-*")
        assert file.read_text() == too_long
        assert lines(agent)[0] == fits.replace("\n", r" \n ")
        assert f"Read all of it in {file} " in lines(agent)[1]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (["bash", "--norc"], "[relay: command not found"),
        (["bash", "--norc", "--noediting"], "[relay: command not found"),
        (["sh"], "[relay: "),
        ([sys.executable, "-I", "-S", "-q"], "SyntaxError"),
    ],
)
async def test_no_part_of_a_body_runs_in_a_shell_or_in_python(start, command, error):
    body = "touch a\n; touch b; $(touch c) `touch d` '; touch e; \\'; touch f !!\nopen('g', 'w')"
    async with start(command, ready="^(.*[$#]|>>>) $") as agent:
        await deliver(agent, body)
        assert error in agent.session.screen()
        assert not list(agent.session.launch.cwd.iterdir())


FORWARDS = "import pty; pty.spawn(['sh'])"
"""As `sudo` does: the shell is a descendant, on a terminal of its own."""
FORWARDS_OUT_OF_SIGHT = """
import os, pty, select, tty
ours, theirs = pty.openpty()
if not os.fork():
    if not os.fork():
        os.login_tty(theirs)
        os.execvp("sh", ["sh"])
    os._exit(0)
tty.setraw(0)
while True:
    for source in select.select([0, ours], [], [])[0]:
        os.write(ours if source == 0 else 1, os.read(source, 65536))
"""
"""As `ssh` and `docker exec` do: the shell is no descendant."""


@pytest.mark.parametrize("padding", [0, MAX_CANONICAL_LINE_BYTES])
@pytest.mark.parametrize(
    ("name", "program", "prompt"),
    [
        ("unknown", FORWARDS, "> "),
        ("ssh", FORWARDS_OUT_OF_SIGHT, "> "),
        ("unknown", FORWARDS_OUT_OF_SIGHT, "me@host:~$ "),
    ],
    ids=["descendant", "known-program", "known-prompt"],
)
async def test_no_part_of_a_body_runs_in_a_shell_behind_another_program(
    start, tmp_path, name, program, prompt, padding
):
    (forwarder := tmp_path / name).symlink_to(os.path.realpath(sys.executable))
    wrapper = ["sh", "-c", '"$@"; exit', "wrapper", str(forwarder), "-I", "-S", "-c", program]
    env = {"PATH": os.environ["PATH"], "PS1": prompt}
    async with start(wrapper, ready="^.*[$>] $", env=env) as agent:
        for _ in range(2):
            await deliver(agent, f"; touch a; $(touch b) '; touch c; {'x' * padding}")
        assert not list(agent.session.launch.cwd.iterdir())
        assert agent.session.screen().count("[relay: ") == 2


async def test_enter_is_not_pressed_into_a_dialog_that_the_paste_opened(start):
    async with start("asks_when_it_gets_input", blocked=DIALOG) as agent:
        assert await agent.send("hello") == "unconfirmed"
        assert agent.session.activity == "blocked"
        agent.session.write(b"2")
        await agent.takes_input()
        assert noted(agent, "answer") == b"2"


async def test_enter_is_not_pressed_into_a_screen_that_is_not_known(start, monkeypatch):
    class Unaware(Vendor):
        def read_activity(self):
            return None if "Proceed?" in self.screen() else super().read_activity()

    monkeypatch.setattr(submission, "SCREEN_SECONDS", 0.05)
    async with start("asks_when_it_gets_input", Unaware) as agent:
        assert await agent.send("hello") == "unconfirmed"
        agent.session.write(b"2")
        assert await agent.until(lambda: noted(agent, "answer")) == b"2"


async def test_an_enter_that_was_missed_is_pressed_again(start):
    async with start("misses_enter", Eager) as agent:
        text = await deliver(agent, "hello")
        assert noted(agent, "keys").decode() == f"\x1b[200~{text}\x1b[201~\r\r"


async def test_enter_is_repeated_once_and_the_text_never(start):
    async with start("misses_enter always", Eager) as agent:
        receipt = asyncio.create_task(agent.send("hello"))
        await agent.until(lambda: noted(agent, "keys").endswith(b"\r\r"))
        await asyncio.wait([receipt], timeout=Eager.enter_again_seconds * 4)
        os.kill(int(noted(agent, "pid")), signal.SIGKILL)
        assert await receipt == "unconfirmed"
        assert [noted(agent, "keys").count(keys) for keys in (b"hello", b"\r")] == [1, 2]


async def test_enter_is_not_repeated_into_a_dialog(start):
    async with start("asks_when_it_gets_input enter", Vendor) as agent:
        receipt = asyncio.create_task(agent.send("hello"))
        await agent.until(lambda: noted(agent, "keys").endswith(b"\r"))
        await asyncio.wait([receipt], timeout=Vendor.enter_again_seconds * 4)
        agent.session.write(b"2")
        assert (await agent.until(lambda: noted(agent, "answer"))).startswith(b"2")
    assert await receipt == "unconfirmed"


# Receipts.


async def test_the_kernels_echo_is_no_receipt(start):
    async with start(["sh", "-c", "printf '> '; exec sleep 600"], Hasty, ready=PROMPT) as agent:
        assert await agent.send("hello") == "unconfirmed"
        await agent.shows("hello")
        assert (agent.session.activity, agent.session.reason) == ("blocked", NOT_READING)


async def test_input_that_a_starting_program_throws_away_is_not_confirmed(start):
    async with start("swallows") as agent:
        await agent.takes_input()
        agent.session.receipt_seconds = 0.5
        receipt = asyncio.create_task(agent.send("hello"))
        await agent.becomes("busy")
        let_go_on(agent)
        assert await receipt == "unconfirmed"
        await agent.takes_input()
        assert b"hello" not in noted(agent, "keys")


async def test_the_marker_in_a_programs_own_output_is_a_receipt_though_it_discards_input(start):
    async with start("discards_after_reading") as agent:
        assert await agent.send("hello") == "confirmed"
        assert agent.session.device.discards


async def test_a_program_that_takes_a_text_and_ends_has_taken_it(start):
    async with start(["sh", "-c", "printf '> '; read line"], ready=PROMPT) as agent:
        assert await agent.send("hello") == "confirmed"
        assert await agent.exit_code() == 0


async def test_a_program_that_dies_before_it_reads_has_not(start):
    async with start("deaf") as agent:
        receipt = asyncio.create_task(agent.send("hello"))
        await agent.becomes("busy")
        os.kill(int(noted(agent, "pid")), signal.SIGKILL)
        assert await receipt == "unconfirmed"
