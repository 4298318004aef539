"""Sessions on real terminals, against programs that misbehave as real ones do."""

import asyncio
import signal
from pathlib import Path

import psutil
import pytest

from relay_harness.sessions.pty.base import MAX_WAITING_BYTES, UNRECOGNISED
from relay_harness.sessions.pty.generic import GenericTerminal
from relay_host.terminal.screen import Screen
from relay_proto.agents.values import TerminalSize
from relay_proto.errors import LimitExceeded
from relay_proto.runs.failures import StepFailureError
from tests.support.sessions import mail
from tests.support.terminals import (
    A_TURN,
    DIALOG,
    PROMPT,
    Hasty,
    deliver,
    let_go_on,
    lines,
    noted,
)

# Starting and ending.


async def test_the_program_controls_a_terminal_of_the_right_kind_and_size(start):
    env = {"TERM": "dumb", "COLUMNS": "7"}
    async with start("tells_its_terminal", env=env) as agent:
        await agent.shows("xterm-256color None 40x120")
        agent.session.resize(TerminalSize(rows=10, columns=50))
        await agent.shows("10x50")
        assert agent.session.size == TerminalSize(rows=10, columns=50)


@pytest.mark.parametrize(
    ("command", "fields", "why"),
    [
        (["no-such-program"], {}, "'no-such-program': it was not found on the PATH"),
        ([__file__], {}, "permission denied"),
        (["cat", "a\0"], {}, "Remove NUL"),
        (["cat"], {"cwd": Path("/no/such/folder")}, "Cannot enter the working directory"),
    ],
)
async def test_a_program_that_cannot_start_says_why(start, command, fields, why):
    async with start(command, **fields) as agent:
        with pytest.raises(StepFailureError, match=why):
            await agent.exit_code()
        assert await agent.session.submit(*mail("hello")) == "untyped"


async def test_a_fast_crash_loses_none_of_its_output(start):
    async with start("crashes") as agent:
        assert await agent.exit_code() == 128 + signal.SIGKILL
        assert agent.output == b"".join(b"line %d\r\n" % number for number in range(2000))
        assert agent.session.screen().endswith("line 1999")


async def test_ending_leaves_no_descendant_and_no_open_file(start):
    async with start(["true"], name="first") as first:  # The guardian opens a pipe of its own.
        await first.exit_code()
    files = psutil.Process().num_fds()
    async with start("leaves_children") as agent:
        await agent.until(lambda: len(noted(agent, "children").split()) == 2)
        pids = [int(pid) for pid in [*noted(agent, "children").split(), noted(agent, "pid")]]
    for process in psutil.process_iter(["status"]):
        assert process.pid not in pids or process.info["status"] == psutil.STATUS_ZOMBIE
    assert psutil.Process().num_fds() <= files


async def test_keys_written_before_the_start_reach_the_program(start):
    async with start(["sh", "-c", 'read code; exit "$code"']) as agent:
        agent.session.write(b"7\r")
        assert await agent.exit_code() == 7


async def test_what_runs_beside_the_program_can_end_the_session(start):
    class Failing(GenericTerminal):
        async def run_alongside(self):
            raise StepFailureError("Its server is gone.")

    async with start(["cat"], Failing) as agent:
        with pytest.raises(StepFailureError, match="Its server is gone"):
            await agent.exit_code()


# Ready, busy and blocked.


async def test_a_program_that_prints_nothing_is_ready_and_later_idle_by_its_silence(start):
    async with start(["cat"]) as agent:
        assert await agent.session.submit(*mail("too early")) == "untyped"
        await deliver(agent, "hello")
        assert agent.story[:4] == ["idle", *A_TURN]
        await agent.until(lambda: agent.session.screen().count(r"\n hello \n") == 2)


async def test_the_prompt_from_before_a_text_does_not_end_its_turn(start):
    async with start("box echo slow") as agent:
        assert await agent.send("> a quotation") == "confirmed"
        await agent.shows("working")
        assert agent.story == ["idle", "busy"]
        assert await agent.session.submit(*mail("too early")) == "untyped"
        let_go_on(agent)
        await agent.takes_input()
        assert agent.story == ["idle", *A_TURN]


async def test_an_idle_session_has_no_timer(start):
    async with start("box in-place") as agent:
        await deliver(agent, "hello")
        assert all(timer.cancelled() for timer in asyncio.get_running_loop()._scheduled)


async def test_a_screen_that_is_not_known_is_blocked_until_the_prompt_shows(start):
    async with start("banner", Hasty) as agent:
        await agent.shows("A new version")
        await agent.becomes("blocked")
        assert agent.session.reason == UNRECOGNISED
        assert await agent.session.submit(*mail("hello")) == "untyped"
        let_go_on(agent)
        await agent.takes_input()
        assert agent.story == ["blocked", "idle"]


async def test_a_menu_that_uses_the_prompts_glyph_gets_only_a_persons_keys(start):
    async with start("dialog", blocked=DIALOG) as agent:
        await agent.becomes("blocked")
        assert agent.session.reason == "It shows a dialog: Proceed?"
        assert await agent.session.submit(*mail("hello")) == "untyped"
        await agent.session.interrupt()
        agent.session.write(b"2")
        text = await deliver(agent, "Proceed?")
        assert (noted(agent, "answer"), lines(agent)) == (b"2", [text])


async def test_a_harness_can_ask_for_ctrl_c_which_is_only_for_a_turn_under_way(start):
    script = "trap 'echo stopped' INT; while printf '> '; read line; do echo working; read x; done"
    async with start(["sh", "-c", script], ready=PROMPT, interrupt="\x03") as agent:
        await agent.takes_input()
        await agent.session.interrupt()
        assert await agent.send("work") == "confirmed"
        await agent.shows("working")
        await agent.until(
            lambda: psutil.Process(agent.session.device.foreground).status() == "sleeping"
        )
        await agent.session.interrupt()
        await agent.takes_input()
        assert [turn.status for turn in agent.turns] == ["interrupted"]
        assert agent.session.screen().count("stopped") == 1


@pytest.mark.parametrize(
    ("mode", "got", "status"), [("isig", "[78]", "completed"), ("-isig", "[03]", "interrupted")]
)
async def test_ctrl_c_goes_only_to_a_program_that_reads_it_as_a_key(start, mode, got, status):
    one_key = "$(head -c 1 | od -An -tx1 | tr -d ' ')"
    turn = f'stty -icanon -echo {mode}; echo working; echo "[{one_key}]"'
    script = f"while printf '> '; read line; do {turn}; done"
    async with start(["sh", "-c", script], ready=PROMPT) as agent:
        assert await agent.send("work") == "confirmed"
        await agent.shows("working")
        await agent.session.interrupt()
        agent.session.write(b"x" if mode == "isig" else b"")
        await agent.shows(got)
        await agent.until(lambda: agent.turns)
        assert [turn.status for turn in agent.turns] == [status]


@pytest.mark.parametrize(
    ("keys", "got", "status"), [("q\r", "[q]", "interrupted"), ("", "[done]", "completed")]
)
async def test_a_harness_names_other_keys_or_none_for_a_program_that_ctrl_c_ends(
    start, keys, got, status
):
    script = """while printf '> '; read line; do echo working; read x; echo "[$x]"; done"""
    async with start(["sh", "-c", script], ready=PROMPT, interrupt=keys) as agent:
        await agent.takes_input()
        assert await agent.send("work") == "confirmed"
        await agent.shows("working")
        await agent.session.interrupt()
        agent.session.write(b"" if keys else b"done\r")
        await agent.takes_input()
        assert ([turn.status for turn in agent.turns], got in agent.session.screen()) == (
            [status],
            True,
        )


# Programs that stall or flood.


async def test_a_program_that_stops_reading_blocks_nothing_and_later_gets_the_text_once(start):
    async with start("deaf") as agent:
        await agent.takes_input()
        agent.session.receipt_seconds = 0.1
        text, marker = mail("x" * 200_000)
        assert await agent.session.submit(text, marker) == "unconfirmed"
        assert await agent.session.submit(*mail("more")) == "untyped"
        with pytest.raises(LimitExceeded, match="the limit is 1,048,576"):
            agent.session.write(b"k" * MAX_WAITING_BYTES)
        let_go_on(agent)
        await agent.takes_input()
        assert lines(agent) == [text]


async def test_a_flood_is_handled_in_small_pieces_while_another_agent_takes_its_mail(start):
    async with start("floods", name="loud") as loud, start("box") as agent:
        await loud.until(lambda: len(loud.output) > 20_000)
        for _ in range(20):
            before = len(loud.output)
            await asyncio.sleep(0)
            assert len(loud.output) - before <= 4096
        text = await deliver(agent, "hello")
        assert lines(agent) == [text]


async def test_a_query_and_a_character_that_are_split_over_reads_are_understood(start):
    async with start("asks_for_the_cursor") as agent:
        for piece in (b"\xb8", b"[6"):
            await agent.until(lambda piece=piece: agent.output.endswith(piece))
            let_go_on(agent)
        await agent.shows("世>")
        assert noted(agent, "answer") == b"\x1b[3;7R"


# A person at the terminal.


async def test_mail_waits_while_a_person_has_half_a_line(start):
    async with start("box echo", ready="^> $") as agent:
        await agent.takes_input()
        agent.session.write(b"half")
        await agent.shows("> half")
        assert (agent.session.activity, agent.session.is_being_typed_in) == ("idle", True)
        assert await agent.session.submit(*mail("hello")) == "untyped"
        agent.session.write(b" a line\r")
        text = await deliver(agent, "hello")
        assert lines(agent) == ["half a line", text]
        assert len(agent.turns) == 1


async def test_focus_and_mouse_reports_hold_up_no_mail(start):
    async with start("box") as agent:
        await agent.takes_input()
        agent.session.write(b"\x1b[I\x1b[<0;1;1M")
        assert agent.session.takes_input
        await agent.until(lambda: noted(agent, "keys") == b"\x1b[I\x1b[<0;1;1M")


async def test_a_persons_keys_do_not_come_between_a_text_and_its_enter(start):
    async with start("deaf") as agent:
        receipt = asyncio.create_task(agent.send("hello"))
        await agent.becomes("busy")
        agent.session.write(b"mine")
        let_go_on(agent)
        assert await receipt == "confirmed"
        await agent.until(lambda: b"mine" in noted(agent, "keys"))
        assert noted(agent, "keys").endswith(b"\x1b[201~\rmine")


async def test_a_snapshot_and_the_output_from_there_on_make_the_whole_screen(start):
    async with start("paints") as agent:
        await agent.until(lambda: agent.output.endswith(b"\x1b[3"))
        attached, offset = Screen(agent.session.size), len(agent.output)
        attached.feed(agent.session.snapshot())
        assert (attached.text().strip(), 1000 in attached.modes) == ("painted", True)
        let_go_on(agent)
        await agent.shows("back")
        attached.feed(bytes(agent.output[offset:]))
        assert attached.text() == agent.session.screen() == "shell history back"
