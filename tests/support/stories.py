"""What every vendor's CLI goes through as an agent, with no spawner, against the scripted model.

A start costs seconds of CPU, so each test is one story in two lives: the first under the user's own
settings, and the second, after a kill, read-only.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import psutil

from relay_harness.sessions.registry import session_type
from relay_proto.spend import SpendTotal
from tests.support.agent_clis import RunningModel
from tests.support.sessions import running

HOSTILE = "!touch escaped\n/exit\n@note.txt and mail@note.txt and @note.txt"
YES = {"headless": b"y\r", "pty": b"\r"}
YES_LABELS = {"claude": "1. Yes", "codex": "1. Yes", "gemini": "Allow", "opencode": "Allow"}


@dataclass
class Stage:
    vendor: str
    support: ModuleType
    runtime: str
    folder: Path
    model: RunningModel
    env: dict
    options: dict

    @property
    def home(self):
        return self.folder / "home"

    @property
    def project(self):
        return self.folder / "project"

    @property
    def last_request(self):
        """Of the conversation. One that offers no tools asks for a title."""
        return json.dumps([r for r in self.model.requests if r["tools"]][-1]["body"])

    @property
    def processes(self):
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.project)]

    def life(self, **fields):
        given = {**self.options, "env": self.env | self.options["env"], **fields}
        return running(session_type(self.vendor, self.runtime), self.folder, [self.vendor], **given)

    def run_a_command_on(self, word):
        self.model.set_rules([self.support.command_rule(word, "touch ran")])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {
        path: path.read_bytes() for path in paths if "tmp" not in path.relative_to(folder).parts
    }


async def turn(agent, body):
    before = len(agent.turns)
    assert await agent.send(body) == "confirmed"
    await agent.takes_input()
    [report] = agent.turns[before:]
    return report


def tokens(report):
    usage = SpendTotal.of(report.spend).usage
    return usage.input_tokens, usage.output_tokens


async def text_stays_text(stage, agent):
    stage.model.set_rules([{"contains": "/exit", "text": "Nice try"}])
    report = await turn(agent, HOSTILE)
    assert (report.status, report.reply, tokens(report)) == ("completed", "Nice try", (100, 20))
    assert "!touch escaped\n/exit" in report.input
    assert "Mind the gap" in stage.last_request
    assert "The secret" not in stage.last_request
    assert not (stage.project / "escaped").exists()


async def an_interrupt_and_an_error_end_only_their_turns(stage, agent):
    stage.model.set_rules([{"contains": "STALL", "delay": 300}])
    assert await agent.send("STALL") == "confirmed"
    await agent.session.interrupt()
    await agent.takes_input()
    assert agent.turns[-1].status == "interrupted"
    stage.model.set_rules([{"contains": "FAIL", "status": 400}])
    report = await turn(agent, "FAIL")
    assert (report.status, tokens(report)) == ("failed", (0, 0))
    assert "scripted error 400" in report.error
    assert "STALL" not in report.input


async def say_yes(stage, agent):
    """Claude drops the keys that come just as its dialog opens."""
    while agent.session.activity == "blocked":
        agent.session.write(YES[stage.runtime])
        with suppress(AssertionError):
            await agent.until(lambda: agent.session.activity != "blocked", seconds=1)


async def a_question_waits_for_a_person(stage, agent):
    for word in ("Interrupted", "Allowed"):
        stage.run_a_command_on(word)
        assert await agent.send(word) == "confirmed"
        await agent.becomes("blocked")
        await agent.shows("touch ran")
        await agent.shows(YES_LABELS[stage.vendor])
        assert not (stage.project / "ran").exists()
        if word == "Allowed":
            await say_yes(stage, agent)
        else:
            await agent.session.interrupt()
        await agent.takes_input()
    assert [report.status for report in agent.turns[-2:]] == ["interrupted", "completed"]
    assert tokens(agent.turns[-1]) == (200, 40)
    (stage.project / "ran").unlink()


async def shell_mode_takes_no_mail(agent):
    agent.session.write(b"!")
    await agent.until(lambda: "shell command" in agent.session.reason)
    assert not agent.session.takes_input


async def first_life(stage, agent):
    await text_stays_text(stage, agent)
    await an_interrupt_and_an_error_end_only_their_turns(stage, agent)
    await a_question_waits_for_a_person(stage, agent)
    if stage.runtime == "pty":
        await shell_mode_takes_no_mail(agent)


async def kill(stage, agent):
    for process in set(stage.processes) & set(psutil.Process().children()):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert await agent.exit_code() == 137
    assert stage.processes == []


async def second_life(stage, conversation, **fields):
    async with stage.life(resume=conversation, permission_mode="read-only", **fields) as agent:
        stage.run_a_command_on("Denied")
        report = await turn(agent, "Denied")
    assert (report.status, report.reply) == ("completed", "ok")
    assert "Nice try" in stage.last_request
    assert ("Mind the gap" in stage.last_request) == (stage.vendor == "codex")  # In its history.
    assert "blocked" not in agent.story
    assert not (stage.project / "ran").exists()
    assert stage.processes == []
    return report
