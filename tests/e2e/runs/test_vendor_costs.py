"""Budgets and prices on each pinned CLI, through every service, against the scripted model."""

import json

import pytest

from relay import AgentRelay, FailureCode, create_orchestrator, define_flow, step
from tests.support.agent_clis import AGENT_PROGRAMS
from tests.support.real_agents import scripted, vendor

pytestmark = [pytest.mark.full, pytest.mark.timeout(400)]
SECONDS = 150
STALLS = {"contains": "STALL", "delay": 600}


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "note.txt").write_text("STALL")
    return folder


def reads_the_note(name, project):
    """A rule for a tool call that no permission mode holds back."""
    path = str(project / "note.txt")
    if name == "codex":
        return {"contains": "BEGIN", "tool": "exec", "arguments": "text('STALL')"}
    tool, arguments = {
        "claude": ("Read", {"file_path": path}),
        "gemini": ("read_file", {"file_path": path}),
        "opencode": ("read", {"filePath": path}),
    }[name]
    return {"contains": "BEGIN", "tool": tool, "arguments": arguments}


async def run(project, name, budget, **steps):
    flow = define_flow(name="costly", version="1", steps=steps)
    options = {"flag_provider": name, "billing": "api", "max_budget_usd": budget}
    return await create_orchestrator().run(flow, cwd=project, **options)


@pytest.mark.parametrize("name", AGENT_PROGRAMS)
async def test_two_steps_that_each_fit_the_budget_are_stopped_together(
    relay, tmp_path, project, name
):
    with scripted(tmp_path, project, name) as (model, _):
        model.set_rules([STALLS, reads_the_note(name, project)])
        fields = {"model": vendor(name).MODEL, "timeout": SECONDS}
        one_call = (await run(project, name, 1, a=step.prompt(prompt="Hi", **fields))).cost_usd
        steps = dict.fromkeys("ab", step.prompt(prompt="BEGIN", **fields))
        result = await run(project, name, 1.5 * one_call, **steps)
    assert (result.error.code, result.error.reason) == (FailureCode.BUDGET, "run")
    assert one_call * 1.5 < result.cost_usd <= one_call * 2.001
    assert [one.history[-1].error.code for one in result.steps.values()] == ["BUDGET"] * 2


@pytest.mark.parametrize("name", AGENT_PROGRAMS)
async def test_the_default_model_has_a_price_when_a_429_cuts_it_off(relay, tmp_path, project, name):
    # With no model named, Gemini first asks which one to use.
    routing = {"complexity_reasoning": "Hard.", "complexity_score": 99, "model_choice": "pro"}
    with scripted(tmp_path, project, name) as (model, _):
        model.set_rules(
            [
                {"contains": "cut off by a rate limit", "text": "Done."},
                {"contains": "STALL", "status": 429, "headers": {"retry-after": "7"}},
                reads_the_note(name, project),
                {"contains": "BEGIN", "text": json.dumps(routing | {"reasoning": "Hard."})},
            ]
        )
        result = await run(project, name, 1, a=step.prompt(prompt="BEGIN", timeout=SECONDS))
        last_call = json.dumps(model.requests[-1]["body"])
    cut_off, _ = result.steps["a"].history
    assert (result.status, cut_off.error.code) == ("succeeded", FailureCode.RATE_LIMIT)
    assert (cut_off.cost_usd > 0, result.cost_incomplete) == (True, False)
    assert "STALL" in last_call, "the conversation was not continued"


async def test_claude_in_a_terminal_has_a_cost_on_its_default_model(relay, tmp_path, project):
    with scripted(tmp_path, project, "claude") as (_, options):
        async with AgentRelay(cwd=project) as sdk:
            agent = await sdk.spawn_agent(cli="claude", runtime="pty", **options["claude"])
            await (await agent.send("Hi")).wait_for_delivery(SECONDS)
            await agent.wait_for_idle(SECONDS)
            assert (await agent.refresh()).cost_usd == pytest.approx(0.0008)


async def test_an_agent_step_is_stopped_by_what_another_step_spends(relay, tmp_path, project):
    with scripted(tmp_path, project, "claude") as (model, _):
        model.set_rules([STALLS])
        result = await run(
            project,
            "claude",
            0.0004,
            agent=step.agent(cli="claude", runtime="headless", task="STALL", timeout=SECONDS),
            prompt=step.prompt(prompt="Hi"),
        )
    assert result.steps["agent"].error.code == FailureCode.BUDGET
