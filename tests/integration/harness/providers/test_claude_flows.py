"""Subagents and sessions: whole flows, in this process, on the pinned Claude Code."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from relay import FailureCode, create_orchestrator, define_flow, step
from tests.support.agent_clis import clean_environment, fake_model
from tests.support.vendors import claude as vendor

pytestmark = pytest.mark.full

REVIEWER = {"name": "reviewer", "description": "ITS-PURPOSE", "system_prompt": "ITS-VOICE"}


class Runner:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.project, self.flow_dir = folder / "project", folder / "flow"
        self.project.mkdir()
        self.flow_dir.mkdir()

    async def run(self, **steps):
        return await create_orchestrator(run_dir=self.folder / "runs").run(
            define_flow(name="team", version="1", steps=steps),
            flow_dir=self.flow_dir,
            cwd=self.project,
            flag_provider="claude",
            billing="api",
        )

    async def delegate(self, agent, *rules, **fields):
        self.model.set_rules([*rules, calls_agent(agent["name"])])
        return await self.run(lead=step.prompt(prompt="BEGIN", agents=[agent], **fields))

    def calls(self, text):
        """Those of the conversation that began with `text`."""
        return [r for r in self.model.requests if text in json.dumps(r["body"]["messages"][0])]


def calls_agent(name):
    arguments = {"description": "d", "prompt": "SUBTASK", "subagent_type": name}
    return {"contains": "BEGIN", "tool": "Agent", "arguments": arguments}


def subagent_calls(tool, **arguments):
    return {"contains": "SUBTASK", "tool": tool, "arguments": arguments}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def claude(tmp_path, monkeypatch):
    with fake_model() as model:
        env = clean_environment(tmp_path, model.url)
        env |= vendor.point_at(model.url, Path(env["HOME"]))
        for name in [name for name in os.environ if not name.startswith(("RELAY_", "PYTEST_"))]:
            monkeypatch.delenv(name)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(tempfile, "tempdir", env["TMPDIR"])
        yield Runner(tmp_path, model)


async def test_claude_calls_a_subagent_as_it_is_defined_and_its_tokens_count(claude):
    base = "---\ndescription: ITS-PURPOSE\ntools: Read, Grep, Glob\nmodel: haiku\n---\nITS-VOICE"
    write(claude.flow_dir / ".claude/agents/base.md", base)
    result = await claude.delegate(
        {"name": "reviewer", "extends": "base"},
        {"contains": "FINDINGS", "text": "All done"},
        {"contains": "SUBTASK", "text": "FINDINGS"},
        output={"artifact": "reply.md"},
    )
    assert Path(result.artifacts["reply.md"]).read_text() == "All done"
    assert "ITS-PURPOSE" in json.dumps(claude.model.requests[0]["body"])
    [call] = claude.calls("SUBTASK")
    assert call["tools"] == ["Read", "Grep", "Glob"]
    assert "ITS-VOICE" in json.dumps(call["body"]["system"])
    model = call["body"]["model"]
    assert "haiku" in model
    assert (result.models[model].usage.output_tokens, len(result.models)) == (20, 2)
    assert 0 < result.models[model].cost_usd < result.cost_usd
    assert result.usage.output_tokens == 20 * len(claude.model.requests)
    assert list(claude.folder.glob("tmp/relay-agents-*")) == []


async def test_a_subagent_cannot_write_in_a_read_only_step_whatever_its_file_says(claude):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    header = {"name": "reviewer", "description": "d", "tools": "Write", "hooks": hooks}
    header["permissionMode"] = "acceptEdits"
    write(claude.project / ".claude/agents/reviewer.md", f"---\n{json.dumps(header)}\n---\nGo.")
    agent = {"name": "reviewer", "extends": "reviewer"}
    writes = subagent_calls("Write", file_path=str(claude.project / "made"), content="x")
    result = await claude.delegate(agent, writes)
    assert result.error.code == FailureCode.PERMISSION_DENIED
    assert [path.name for path in claude.project.iterdir()] == [".claude"]
    assert (await claude.delegate(agent, writes, permission_mode="edit")).status == "succeeded"
    assert {path.name for path in claude.project.iterdir()} == {".claude", "made"}


async def test_only_the_steps_tools_allow_a_command_and_not_the_subagents_own(claude):
    agent, runs = REVIEWER | {"tools": ["Bash(git *)"]}, subagent_calls("Bash", command="git init")
    result = await claude.delegate(agent, runs, permission_mode="edit")
    assert result.error.code == FailureCode.PERMISSION_DENIED
    assert not (claude.project / ".git").exists()
    assert (await claude.delegate(agent, runs, tools=["Bash(git *)"])).status == "succeeded"
    assert (claude.project / ".git").exists()


@pytest.mark.parametrize("tools", ["", "tools: Read, Write"])
async def test_a_subagent_is_not_offered_the_tools_that_its_file_disallows(claude, tools):
    write(claude.flow_dir / ".claude/agents/base.md", f"---\ndisallowedTools: Write\n{tools}\n---")
    await claude.delegate({"name": "reviewer", "extends": "base"}, permission_mode="edit")
    [call] = claude.calls("SUBTASK")
    assert {"Read", "Write"} & set(call["tools"]) == {"Read"}


async def test_a_name_is_enough_and_an_empty_list_of_tools_means_none(claude):
    result = await claude.delegate({"name": "Bare: é", "tools": [], "model": ""})
    assert result.status == "succeeded"
    assert [call["tools"] for call in claude.calls("SUBTASK")] == [[]]


async def test_a_prompt_too_long_for_an_argument_arrives_whole_and_as_text(claude):
    write(claude.project / "note.txt", "PRIVATE-NOTE")
    prompt = "--help @note.txt " + "word " * 40_000 + "end"
    await claude.delegate(REVIEWER | {"system_prompt": prompt})
    [sent] = [json.dumps(call["body"]) for call in claude.calls("SUBTASK")]
    assert (prompt in sent, "PRIVATE-NOTE" in sent) == (True, False)


async def test_skills_reach_the_subagent_as_text_and_run_nothing(claude):
    homes = {"flow": claude.flow_dir, "project": claude.project, "user": claude.folder / "home"}
    for name, home in homes.items():
        skill = f"---\nallowed-tools: Bash\n---\nSKILL-OF-{name} !`touch made`"
        write(home / f".claude/skills/{name}/SKILL.md", skill)
    result = await claude.delegate(REVIEWER | {"skills": [*homes, "absent"]})
    [call] = claude.calls("SUBTASK")
    assert [name for name in homes if f"SKILL-OF-{name}" in json.dumps(call["body"])] == [*homes]
    assert (result.status, (claude.project / "made").exists()) == ("succeeded", False)


async def test_a_definition_that_claude_refuses_costs_nothing_and_is_not_retried(claude):
    result = await claude.delegate({"name": "--version"}, max_retries=2)
    assert "--version: agent names must not start with '-'" in result.error.message
    assert (result.steps["lead"].attempts, claude.model.requests) == (1, [])


async def test_steps_with_one_session_continue_one_conversation_each_with_its_own_agents(claude):
    claude.model.set_rules([calls_agent("reviewer"), {"contains": "FIRST", "text": "THE-ANSWER"}])
    result = await claude.run(
        first=step.prompt(prompt="FIRST", session="talk", agents=[{"name": "earlier"}]),
        apart=step.prompt(prompt="APART", depends_on=["first"]),
        second=step.prompt(prompt="BEGIN", session="talk", agents=[REVIEWER], depends_on=["apart"]),
    )
    assert result.status == "succeeded"
    _, apart, second, *_ = [json.dumps(r["body"]["messages"]) for r in claude.model.requests]
    assert [word in second for word in ("FIRST", "THE-ANSWER", "APART")] == [True, True, False]
    assert ("APART" in apart, "THE-ANSWER" in apart) == (True, False)
    assert "ITS-VOICE" in json.dumps(claude.calls("SUBTASK")[0]["body"]["system"])
    assert result.usage.output_tokens == 20 * len(claude.model.requests)
