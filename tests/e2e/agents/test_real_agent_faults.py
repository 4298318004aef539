"""The pinned CLIs as agents of a stack: behind a proxy, and at a usage limit."""

import json
import os

import pytest

from relay import AgentRelay, create_orchestrator, step
from tests.support.agent_clis import AGENT_PROGRAMS, fake_model
from tests.support.bots import soon
from tests.support.limits import limit_rule
from tests.support.real_agents import scripted, vendor
from tests.support.stacks import flow_of

SECONDS = 150
LIMIT_SECONDS = 10
pytestmark = [pytest.mark.full, pytest.mark.timeout(400), pytest.mark.usefixtures("relay")]


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


@pytest.mark.parametrize("name", [*AGENT_PROGRAMS, "claude-by-its-settings"])
async def test_an_agent_has_its_tools_although_a_proxy_is_set(tmp_path, project, name):
    name, _, by_settings = name.partition("-")
    with scripted(tmp_path, project, name) as (model, options), fake_model() as proxy:
        proxied = {"HTTP_PROXY": proxy.url, "NO_PROXY": "intranet.example"}
        if by_settings:
            (tmp_path / "home/.claude").mkdir()
            (tmp_path / "home/.claude/settings.json").write_text(json.dumps({"env": proxied}))
        else:
            os.environ.update(proxied)
        model.set_rules([vendor(name).mcp_rule("THE-TASK", "submit_result", {"data": "Done."})])
        async with AgentRelay(cwd=project) as sdk:
            agent = await sdk.spawn_agent(
                cli=name, runtime="headless", task="THE-TASK", **options[name]
            )
            await agent.wait_for_idle(SECONDS)
            paths = [*proxy.fetches, *(request["path"] for request in proxy.requests)]
            assert [path for path in paths if "127.0.0.1" in path] == []
            assert (await agent.refresh()).result.data == "Done."


def at_its_limit(model):
    """For a subscription, whose limits have a reset time."""
    del os.environ["ANTHROPIC_API_KEY"]
    os.environ["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy"
    model.set_rules([limit_rule("claude", "THE-TASK", LIMIT_SECONDS)])


def past_its_limit(model):
    model.set_rules([vendor("claude").mcp_rule("THE-TASK", "submit_result", {"data": "Done."})])


@pytest.mark.parametrize("runtime", ["pty", "headless"])
async def test_an_agent_step_goes_on_at_the_reset_in_its_conversation(tmp_path, project, runtime):
    work = step.agent(cli="claude", runtime=runtime, task="THE-TASK", output={"handoff": "work"})
    with scripted(tmp_path, project, "claude") as (model, _):
        at_its_limit(model)
        handle = await create_orchestrator().start(flow_of(work=work), cwd=project, billing="api")

        async def first_failure():
            history = (await handle.get()).steps["work"].history
            return history and history[0].error

        failure = await soon(first_failure)
        past_its_limit(model)
        run = await handle.result()
        assert json.dumps(model.requests[-1]["body"]).count("[relay task") >= 2
    assert (failure.code, "5-hour limit" in failure.message) == ("RATE_LIMIT", True)
    assert (run.status, run.handoffs["work"]) == ("succeeded", "Done.")
    assert run.steps["work"].history[-1].started_at >= failure.retry_at


async def test_a_live_agent_is_told_to_go_on_at_the_reset(tmp_path, project):
    with scripted(tmp_path, project, "claude") as (model, _):
        at_its_limit(model)
        async with AgentRelay(cwd=project) as sdk:
            agent = await sdk.spawn_agent(
                cli="claude", runtime="headless", task="THE-TASK", billing="api"
            )
            await soon(agent.turns)
            past_its_limit(model)
            assert (await agent.wait_for_result(SECONDS)).data == "Done."
