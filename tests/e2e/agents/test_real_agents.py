"""Each pinned CLI in both runtimes, through every service, against the scripted model."""

import asyncio
import os
import runpy
from pathlib import Path

import pytest
from pydantic import BaseModel

from relay import AgentRelay
from relay_cli.commands.runs.new import EXAMPLES
from tests.support.agent_clis import AGENT_PROGRAMS
from tests.support.bots import soon
from tests.support.real_agents import processes_of, scripted, vendor
from tests.support.repositories import new_repository

SECONDS = 150
pytestmark = [pytest.mark.full, pytest.mark.timeout(400)]


class Verdict(BaseModel):
    decision: str
    notes: list[str]


def times_heard(model, text):
    return str(model.requests[-1]["body"]).count(text)


@pytest.mark.parametrize("runtime", ["pty", "headless"])
@pytest.mark.parametrize("name", AGENT_PROGRAMS)
async def test_an_agent_does_all_of_its_job(relay, tmp_path, name, runtime):
    (project := tmp_path / "project").mkdir()
    call = vendor(name).mcp_rule
    (thinking := tmp_path / "thinking").touch()
    good = {"decision": "approve", "notes": ["café"]}
    with scripted(tmp_path, project, name) as (model, options):
        rules = [
            call("WHILE-BUSY", "submit_result", {"data": {"decision": "approve"}}),
            call("required property 'notes'", "submit_result", {"data": good}),
            call("'notes' is a required", "submit_result", {"data": good}),
            {"contains": "WHILE-IDLE", "text": "Thought about it.", "while_exists": str(thinking)},
            call("THE-TASK", "send_message", {"to": "user", "text": "On it."}),
        ]
        model.set_rules(rules)
        async with AgentRelay(cwd=project) as sdk:
            agent = await sdk.spawn_agent(
                cli=name,
                runtime=runtime,
                task="THE-TASK",
                result={"schema": Verdict},
                **options[name],
            )
            greetings = await sdk.inbox(SECONDS)
            assert greetings, await agent.screen()
            [greeting] = greetings
            assert (greeting.sender, greeting.text) == (agent.name, "On it.")
            await soon(lambda: any("no final result" in str(r["texts"]) for r in model.requests))
            await agent.wait_for_idle(SECONDS)

            first = await agent.send("WHILE-IDLE")
            assert await first.wait_for_delivery(SECONDS) == {agent.name: "confirmed"}
            second = await agent.send("WHILE-BUSY")
            assert (await agent.refresh()).status == "busy"
            thinking.unlink()
            assert (await agent.wait_for_result(SECONDS)).data == Verdict(**good)
            assert await second.wait_for_delivery(SECONDS) == {agent.name: "confirmed"}
            await agent.wait_for_idle(SECONDS)

            turns = await agent.turns()
            assert [turn.status for turn in turns] == ["completed"] * 4
            assert ("WHILE-IDLE" in turns[2].input, turns[2].reply) == (True, "Thought about it.")
            assert turns[2].usage.output_tokens == 20
            assert agent.usage.output_tokens == sum(turn.usage.output_tokens for turn in turns)
            assert processes_of([agent.name])
            await agent.release()
            assert (agent.status, processes_of([agent.name])) == ("released", [])
    assert list(project.iterdir()) == []


async def test_an_agent_spawns_another_and_reads_its_result(relay, tmp_path):
    (project := tmp_path / "project").mkdir()
    call = vendor("claude").mcp_rule
    helper = {"cli": "codex", "name": "Helper", "runtime": "headless", "task": "COUNT-THEM"}
    helper["result_schema"] = {"required": ["count"]}
    (project / "link").symlink_to(tmp_path)
    with scripted(tmp_path, project, "claude", "codex") as (model, options):
        model.set_rules(
            [
                call('"count": 7', "submit_result", {"data": {"helper_said": 7}}),
                call('"done": false', "wait_for_result", {"name": "Helper"}),
                call('"name": "Helper"', "wait_for_result", {"name": "Helper"}),
                vendor("codex").mcp_rule("COUNT-THEM", "submit_result", {"data": {"count": 7}}),
                call("a folder inside your own", "spawn_agent", helper),
                call("DELEGATE", "spawn_agent", helper | {"cwd": "link"}),
            ]
        )
        async with AgentRelay(cwd=project) as sdk:
            lead = await sdk.spawn_agent(cli="claude", task="DELEGATE", **options["claude"])
            assert (await lead.wait_for_result(SECONDS)).data == {"helper_said": 7}
            assert (await sdk.agent("Helper")).view.cwd == str(project)
            await lead.release()
            await (await sdk.agent("Helper")).wait_for_exit(SECONDS)
            assert processes_of(["Claude", "Helper"]) == []


async def test_a_restart_brings_back_the_conversation_and_the_waiting_mail(relay, tmp_path):
    (project := tmp_path / "project").mkdir()
    with scripted(tmp_path, project, "claude") as (model, options):
        model.set_rules([{"contains": "THINK", "text": "Never said.", "delay": SECONDS}])
        async with AgentRelay(cwd=project) as sdk:
            agent = await sdk.spawn_agent(
                cli="claude",
                runtime="headless",
                task="REMEMBER-ME",
                restart={"max": 1, "backoff": 0},
                **options["claude"],
            )
            await agent.wait_for_idle(SECONDS)
            await (await agent.send("THINK")).wait_for_delivery(SECONDS)
            waiting = await agent.send("AFTERWARDS")
            model.set_rules([])
            for process in processes_of([agent.name]):
                process.kill()
            assert await waiting.wait_for_delivery(SECONDS) == {"Claude": "confirmed"}
            await agent.wait_for_idle(SECONDS)

            assert (await agent.refresh()).restarts == 1
            assert [times_heard(model, text) for text in ("REMEMBER-ME", "AFTERWARDS")] == [1, 1]


async def test_the_example_team_plans_builds_and_reviews(relay, tmp_path, monkeypatch, capsys):
    project = new_repository(tmp_path / "project", {"app.py": "LIMIT = 1\n"})
    monkeypatch.chdir(project)
    plan, build, review = (vendor(name).mcp_rule for name in ("claude", "codex", "claude"))
    rules = [
        plan("Plan this change", "submit_result", {"data": {"steps": ["Raise LIMIT."]}}),
        build("1. Raise LIMIT.", "send_message", {"to": "Reviewer", "text": "READY-FOR-REVIEW"}),
        review(
            "READY-FOR-REVIEW", "submit_result", {"data": {"approved": True, "notes": ["Good."]}}
        ),
    ]
    with scripted(tmp_path, project, "claude", "codex") as (model, _):
        Path(os.environ["PATH"], "gemini").unlink()  # Few people have a login for it.
        model.set_rules(rules)
        main = runpy.run_path(EXAMPLES / "team/team.py")["main"]
        async with asyncio.timeout(2 * SECONDS):
            approved = await main("Raise the limit", billing="api")
    printed = capsys.readouterr().out
    assert approved
    assert "Builder → Reviewer: READY-FOR-REVIEW" in printed
    assert "on the branch relay/agent-" in printed
    assert Path("app.py").read_text() == "LIMIT = 1\n"
