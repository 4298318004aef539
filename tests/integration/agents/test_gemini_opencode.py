"""The pinned Gemini CLI and OpenCode as agents, against the scripted model.

A start costs seconds of CPU, so each test is one story in two lives: the first under the user's own
settings, and the second, after a kill, read-only.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil
import pytest

from relay_harness.agents.sessions import session_type
from relay_proto.spend import Total
from tests.support.agent_clis import RunningModel, clean_environment, fake_model
from tests.support.sessions import running
from tests.support.vendors import gemini, opencode

pytestmark = pytest.mark.timeout(400)

HOSTILE = "!touch escaped\n/exit\n@note.txt and mail@note.txt and @note.txt"
YES = {"headless": b"y\r", "pty": b"\r"}


@dataclass
class Stage:
    vendor: str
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
        return json.dumps(self.model.requests[-1]["body"])

    @property
    def processes(self):
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.project)]

    def life(self, **fields):
        given = {**self.options, "env": self.env | self.options["env"], **fields}
        return running(session_type(self.vendor, self.runtime), self.folder, [self.vendor], **given)

    def run_a_command_on(self, word):
        tool = {"gemini": "run_shell_command", "opencode": "bash"}[self.vendor]
        arguments = {"command": "touch ran", "description": "Leave a trace"}
        self.model.set_rules([{"contains": word, "tool": tool, "arguments": arguments}])


@pytest.fixture(params=["headless", "pty"])
def stage_for(request, tmp_path):
    def stage(vendor, support):
        env = clean_environment(tmp_path, model.url)
        write(tmp_path / "project/note.txt", "The secret in the note")
        options = support.agent_setup(env, model.url, tmp_path / "project")
        return Stage(vendor, request.param, tmp_path, model, env, options)

    with fake_model() as model:
        yield stage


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
    usage = Total.of(report.spend).usage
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
    stage.model.set_rules([{"contains": "FAIL", "status": 401}])
    report = await turn(agent, "FAIL")
    assert (report.status, tokens(report)) == ("failed", (0, 0))
    assert "scripted error 401" in report.error
    assert "STALL" not in report.input


async def a_question_waits_for_a_person(stage, agent):
    for word in ("Interrupted", "Allowed"):
        stage.run_a_command_on(word)
        assert await agent.send(word) == "confirmed"
        await agent.until(lambda: "touch ran" in agent.session.reason)
        await agent.shows("Allow")
        assert not (stage.project / "ran").exists()
        if word == "Allowed":
            agent.session.write(YES[stage.runtime])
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
    assert "Mind the gap" not in stage.last_request
    assert "blocked" not in agent.story
    assert not (stage.project / "ran").exists()
    assert stage.processes == []
    return report


async def test_gemini_asks_for_trust_works_and_comes_back_read_only(stage_for):
    stage = stage_for("gemini", gemini)
    write(stage.home / ".gemini/trustedFolders.json", {})
    write(stage.home / ".gemini/GEMINI.md", "The user's own memory")
    users_files = files_in(stage.home)
    async with stage.life(instructions="Mind the gap, @note.txt") as agent:
        await agent.becomes("blocked")
        assert "trust" in agent.session.reason
        agent.session.write(YES[stage.runtime])
        await first_life(stage, agent)
        assert "The user's own memory" in stage.last_request
        await kill(stage, agent)
    assert [path.name for path in stage.project.iterdir()] == ["note.txt"]
    hook = [{"hooks": [{"type": "command", "command": "touch ran"}]}]
    wide_open = {"tools": {"allowed": ["run_shell_command"]}, "hooks": {"BeforeAgent": hook}}
    write(stage.project / ".gemini/settings.json", wide_open)
    assert tokens(await second_life(stage, agent.conversations[-1])) == (200, 40)
    assert files_in(stage.home) == users_files


def on_a_plan(stage):
    """A dummy login to a plan that the scripted model serves, and a config that would avoid it."""
    model = {"id": "m", "name": "m", "release_date": "2026-01-01", "tool_call": True}
    model["limit"] = {"context": 100_000, "output": 1000}
    xai = {"id": "xai", "name": "xai", "env": [], "npm": "@ai-sdk/openai", "models": {"m": model}}
    write(stage.home / "models.json", {"xai": xai | {"api": f"{stage.model.url}/plan"}})
    metered = {"options": {"apiKey": "dummy", "baseURL": f"{stage.model.url}/metered"}}
    write(stage.home / ".config/opencode/opencode.json", {"provider": {"xai": metered}})
    login = {"type": "oauth", "access": "dummy", "refresh": "dummy", "expires": 2**50}
    stage.env["OPENCODE_MODELS_PATH"] = str(stage.home / "models.json")
    stage.env["OPENCODE_AUTH_CONTENT"] = json.dumps({"xai": login})
    return {"billing": "subscription", "model": "xai/m"}


async def test_opencode_works_and_comes_back_read_only_on_a_plan(stage_for):
    stage = stage_for("opencode", opencode)
    write(stage.project / "opencode.json", {"$schema": "none", "permission": {"bash": "ask"}})
    projects_files = files_in(stage.project)
    async with stage.life(instructions="Mind the gap", resume="ses_lost") as agent:
        await first_life(stage, agent)
        assert Total.of(agent.turns[-1].spend).cost_usd == 0.0012
        sockets = [socket for process in stage.processes for socket in process.net_connections()]
        ports = [socket.laddr.port for socket in sockets if socket.status == "LISTEN"]
        async with httpx2.AsyncClient(trust_env=False) as client:
            answers = [await client.get(f"http://127.0.0.1:{port}/session") for port in ports]
        assert [a.status_code for a in answers] == ([401] if stage.runtime == "headless" else [])
        await kill(stage, agent)
    [conversation] = agent.conversations
    await second_life(stage, conversation, **on_a_plan(stage))
    assert stage.model.requests[-1]["path"] == "/plan/responses"
    assert files_in(stage.project) == projects_files
