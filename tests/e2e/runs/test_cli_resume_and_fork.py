"""`relay answer`, `fork` and `show --at`, and the routes behind them."""

import os
import pty
import select
import shlex
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.stacks import RELAY, eventually, write_flow

QUESTIONS = [
    {"id": "go", "label": "Go on?", "kind": "confirm"},
    {"id": "size", "label": "Size", "kind": "select", "options": ["small", "it's big"]},
    {"id": "tags", "label": "Tags", "kind": "multiselect", "options": ["a", "b", "c"]},
    {"id": "count", "label": "Count", "kind": "number", "default": 3},
    {"id": "why", "label": "Why\x1b[2J", "kind": "multiline"},
]


@pytest.fixture
def asking(tmp_path):
    steps = f"'gate': step.ask(questions={QUESTIONS}, output={{'handoff': 'said'}})"
    return write_flow(tmp_path / "flow", steps)


class Terminal:
    def __init__(self, process, screen):
        self.process, self._screen, self.shown, self._read_to = process, screen, "", 0

    def expect(self, text):
        def shown():
            with suppress(OSError):
                while select.select([self._screen], [], [], 0)[0]:
                    self.shown += os.read(self._screen, 65536).decode(errors="replace")
            return text in self.shown[self._read_to :]

        eventually(shown)
        self._read_to = self.shown.index(text, self._read_to) + len(text)

    def reply(self, after, text):
        self.expect(after)
        os.write(self._screen, text.encode())


@contextmanager
def in_a_terminal(relay, *args):
    screen, tty = pty.openpty()
    with subprocess.Popen(
        [*RELAY, *map(str, args)],
        env=relay.environment(TERM="xterm"),
        **dict.fromkeys(("stdin", "stdout", "stderr"), tty),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(tty)
        try:
            yield Terminal(process, screen)
        finally:
            process.kill()
            os.close(screen)


def test_off_a_terminal_a_pause_exits_75_with_a_command_that_answers_it(relay, asking):
    paused = relay.run("run", asking, "--id", "gated")
    assert paused.returncode == relay.run("resume", "gated").returncode == 75
    assert "\x1b" not in paused.stdout
    assert relay.json("answer", "gated", exits=75)["asks"][0]["step"] == "gate"
    assert relay.json("runs", "--status", "paused")["runs"][0]["run_id"] == "gated"

    wrong = relay.json("answer", "gated", "--answers", '{"go": 1, "sise": "small"}', exits=2)
    paths = {fault["path"] for fault in wrong["error"]["errors"]}
    assert paths == {f"answers.{name}" for name in ("go", "size", "tags", "why", "sise")}
    assert "Not JSON" in relay.refusal("answer", "gated", "--answers", "yes", exits=2)

    _, *words = shlex.split(paused.stdout.partition("Answer it:")[2])
    assert relay.json(*words)["handoffs"]["said"]["count"] == 3
    assert "No question is open" in relay.refusal(*words, exits=2)


def test_on_a_terminal_a_pause_prompts_until_each_answer_fits(relay, asking):
    with in_a_terminal(relay, "run", asking, "--id", "typed") as terminal:
        terminal.reply("Go on?", "perhaps\n")
        terminal.reply("Give y or n", "Y\n")
        terminal.reply("2. it's big", "2\n")
        terminal.reply("3. c", "c, 1\n")
        terminal.reply("[default: 3]", "\n")
        terminal.reply("only a dot", "é\n\nb\n.\n")
        terminal.expect("Run typed ")
        assert terminal.process.wait() == 0
    assert "\x1b[2J" not in terminal.shown
    said = {"go": True, "size": "it's big", "tags": ["c", "a"], "count": 3, "why": "é\n\nb"}
    assert relay.json("show", "typed")["handoffs"] == {"said": said}


def test_leaving_a_prompt_leaves_the_question_open(relay, asking):
    with in_a_terminal(relay, "run", asking, "--id", "left") as terminal:
        terminal.expect("> ")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("relay resume left")
        assert terminal.process.wait() == 130
    with in_a_terminal(relay, "answer", "left") as terminal:
        terminal.reply("> ", "\x04")
        terminal.expect("Answer it:")
        assert terminal.process.wait() == 75


def test_a_run_that_needs_an_edit_is_forked_with_the_edited_flow(relay, tmp_path):
    steps = """
        'a': step.script(run=['sh', '-c', 'echo a >> ran']),
        'b': step.prompt(prompt='Hi', depends_on=['a'], output={'artifact': 'b.md'}),
    """
    flow = write_flow(tmp_path / "flow", steps, files={"replies.json": {}})
    failed = relay.run("run", flow, "--provider", "scripted", "--id", "first")
    assert "relay fork first --from b --flow FLOW" in failed.stdout

    (flow / "replies.json").write_text('{"b": "Hello"}')
    fork = relay.json("fork", "first", "--from", "b", "--flow", flow, "--id", "second")
    assert (fork["forked_from"], Path("ran").read_text()) == ("first", "a\n")
    assert Path(fork["artifacts"]["b.md"]).read_text() == "Hello"
    assert "succeeded (kept)" in relay.run("show", "second").stdout


def test_a_checkpoint_names_the_version_at_which_to_show_the_run(relay, tmp_path):
    steps = """'again': step.loop(
        body={'try': step.script(run='echo 1', output={'handoff': 'n'})},
        until={'from': 'handoff.n', 'equals': 2}, max_iterations=2)"""
    relay.json("run", write_flow(tmp_path / "flow", steps), "--id", "out-of-turns", exits=9)
    with relay.http() as http:
        headers = {"X-Relay-Workspace": relay.variables["RELAY_WORKSPACE"]}

        def listed():
            found = http.get("/v1/runs/out-of-turns/checkpoints", headers=headers).json()
            return len(found.get("checkpoints", ())) == 3 and found["checkpoints"]

        checkpoints = eventually(listed)
    assert [one["step"] for one in checkpoints] == ["again[0].try", "again[1].try", "again"]

    then = relay.json("show", "out-of-turns", "--at", checkpoints[0]["version"])
    assert {name: step["status"] for name, step in then["steps"].items()} == {
        "again": "running",
        "again[0].try": "succeeded",
    }
    assert "no version 999" in relay.refusal("show", "out-of-turns", "--at", 999, exits=2)


def test_a_live_run_says_that_it_keeps_its_budget(relay, asking):
    relay.run("run", asking, "--id", "live")
    assert "keeps its budget" in relay.run("resume", "live", "--max-budget-usd", 5).stderr


def test_a_reader_that_leaves_early_is_not_told_of_a_success(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", "'a': step.terminal(exit_code=1)")
    with relay.started("run", flow) as command:
        command.stdout.close()
        assert "Traceback" not in command.stderr.read()
        assert command.wait() == 141


def test_a_field_that_is_named_like_a_flag_of_relays_must_be_in_the_input(relay, tmp_path):
    schema = {"type": "object", "properties": {"id": {}, "word": {"type": "string"}}}
    steps = """'a': step.script(run=['sh', '-c', 'cat "$RELAY_INPUT_JSON"'])"""
    flow = write_flow(tmp_path / "flow", steps, fields=f"input={schema}")

    flags = ("run", flow, "--id", "x", "--word", "-h")
    assert "--id is Relay's own" in relay.refusal(*flags, exits=2)
    relay.run(*flags, "--input", '{"id": 7}')
    assert relay.run("logs", "x").stdout == '{"id": 7, "word": "-h"}\n'
