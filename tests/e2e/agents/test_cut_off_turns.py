"""Turns that a crash, a budget, an error or a limit cuts off. The agent is a small ACP program."""

import os
import re
import sys
from pathlib import Path

import pytest

from relay import AgentRelay, create_orchestrator, step
from tests.support import acp_agent
from tests.support.bots import SECONDS, shows, soon
from tests.support.real_agents import processes_of
from tests.support.stacks import flow_of, kill

ACP = {"cli": sys.executable, "args": ["-I", acp_agent.__file__, "{}"], "runtime": "headless"}

pytestmark = pytest.mark.usefixtures("relay")


@pytest.mark.parametrize("ending", ["crash", "release"])
async def test_a_turn_that_is_cut_off_is_in_the_agents_cost(ending):
    async with AgentRelay() as sdk:
        agent = await sdk.spawn_agent(**ACP, name="Spender", task="SPEND")
        await shows(agent, "Spent.")
        if ending == "crash":
            kill(processes_of(["Spender"]))
        else:
            await agent.release()
        await agent.wait_for_exit(SECONDS)
        view, [turn] = await agent.refresh(), await agent.turns()
    assert (view.cost_usd, view.cost_incomplete) == (0.5, True)
    assert (turn.status, "SPEND" in turn.input) == ("interrupted", True)


async def test_a_budget_stops_an_agent_step_in_the_middle_of_its_turn():
    flow = flow_of(work=step.agent(**ACP, task="SPEND", timeout=SECONDS))
    run = await create_orchestrator().run(flow, max_budget_usd=0.1)
    assert (run.error.code, run.cost_usd, run.cost_incomplete) == ("BUDGET", 0.5, True)


async def test_an_agent_step_whose_turns_fail_does_not_run_for_ever():
    Path("down").touch()
    flow = flow_of(work=step.agent(**ACP, task="Go.", timeout=SECONDS))
    run = await create_orchestrator().run(flow)
    assert (run.error.code, "The model is down" in run.error.message) == ("STEP_FAILED", True)


async def test_an_agent_step_at_a_limit_waits_with_the_reason_and_the_time():
    Path("limited").touch()
    handle = await create_orchestrator().start(flow_of(work=step.agent(**ACP, task="Go.")))

    async def waiting():
        work = (await handle.get()).steps["work"]
        return work.status == "waiting" and work

    work = await soon(waiting)
    await handle.cancel()
    [attempt] = work.history
    assert (attempt.error.code, "Out of quota" in attempt.error.message) == ("RATE_LIMIT", True)
    assert attempt.error.retry_at > attempt.ended_at


async def test_an_agent_steps_messages_outlast_a_limit(relay):
    os.mkfifo(pipe := Path("until limited"))
    work = step.agent(**ACP, name="Worker", task="Go.")
    async with AgentRelay() as sdk:
        handle = await create_orchestrator().start(flow_of(work=work))
        [first] = await soon(sdk.agents)
        await first.wait_for_idle(SECONDS)
        await first.send("Cut off, THEN A LIMIT.")
        await shows(first, "Working.")
        await first.send("Still queued.")
        pipe.write_text("")
        pipe.unlink()
        await first.wait_for_exit(SECONDS)
        [notice] = await sdk.inbox(SECONDS)
        assert "and then gets its messages" in notice.text
        await handle.cancel()  # With a resume, which spares the minute until the next attempt.
        relay.json("resume", handle.run_id, "--detach")

        async def inputs():
            live = [agent for agent in await sdk.agents() if agent.id != first.id]
            given = "".join(turn.input for turn in await live[0].turns()) if live else ""
            return "Still queued." in given and given

        given = await soon(inputs)
        await handle.cancel()
        assert re.findall("Cut off|Still queued", given) == ["Cut off", "Still queued"]
        assert await sdk.dead_letters() == []


async def test_an_agent_at_a_limit_is_blocked_and_its_mail_waits_until_it_goes_on():
    (limited := Path("limited")).touch()
    async with AgentRelay() as sdk:
        agent = await sdk.spawn_agent(**ACP, task="Go.")

        async def reason():
            return (await agent.refresh()).reason

        assert "usage limit: Out of quota (until " in await soon(reason)
        message = await agent.send("For later.")
        limited.unlink()
        await agent.write("A person need not wait.\r")
        assert await message.wait_for_delivery(SECONDS) == {agent.name: "confirmed"}
        await agent.wait_for_idle(SECONDS)
        turns = await agent.turns()
    assert [turn.status for turn in turns] == ["failed", "completed", "completed"]
    assert "For later." in turns[2].input
