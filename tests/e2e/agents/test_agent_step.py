"""A flow that uses a live agent."""

import asyncio
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

from relay import FlowDefinitionError, create_orchestrator, step
from tests.support.bots import (
    HARNESSES,
    SECONDS,
    acting_as,
    pid_of,
    shows,
    soon,
    team,
)
from tests.support.stacks import flow_of, sh

BOT = HARNESSES["bot"]["command"]


class Verdict(BaseModel):
    ok: bool


def bot_step(**fields):
    return step.agent(cli=BOT[0], args=BOT[1:], name="Judge", **fields)


async def test_its_result_is_the_handoff_and_it_is_released_afterwards(relay):
    flow = flow_of(
        find=sh("""echo '{"file": "a.py"}'""", output={"handoff": "found"}),
        judge=bot_step(
            task="Judge {{found.file}}.",
            context_from=["found"],
            depends_on=["find"],
            result={"schema": Verdict},
            output={"handoff": "verdict"},
        ),
    )
    running = asyncio.create_task(create_orchestrator().run(flow))
    async with team() as sdk:
        await soon(sdk.agents)
        await shows(judge := await sdk.agent("Judge"), "Judge a.py.")
        await (await judge.send("Be brief.")).wait_for_delivery(SECONDS)
        async with acting_as("Judge") as itself:
            await itself.submit_result({"ok": True})
        run = await running

        assert (run.status, run.handoffs["verdict"]) == ("succeeded", {"ok": True})
        assert (await judge.refresh()).status == "released"
        assert not psutil.pid_exists(pid_of("Judge"))
        assert await judge.turns()
    assert list(relay.json("cost")["groups"]) == [run.flow]


@pytest.mark.parametrize(
    ("fields", "code", "said"),
    [
        ({"task": "crash"}, "STEP_FAILED", "Out of luck."),
        ({"task": "work", "timeout": 1}, "TIMEOUT", "timeout of 1 s"),
        ({"billing": "api"}, "STEP_FAILED", "--billing api"),
        ({"cwd": "missing"}, "STEP_FAILED", "has no folder"),
    ],
)
async def test_a_step_whose_agent_gives_no_result_fails_and_leaves_none(relay, fields, code, said):
    run = await create_orchestrator().run(flow_of(judge=bot_step(**fields)))
    assert (run.status, run.error.code) == ("failed", code)
    assert said in run.error.message
    async with team() as sdk:
        assert await sdk.agents() == []
    assert not (Path("Judge.pid").exists() and psutil.pid_exists(pid_of("Judge")))


async def test_a_fault_in_its_task_is_found_before_the_run(relay):
    with pytest.raises(FlowDefinitionError, match=r"judge\.task"):
        await create_orchestrator().run(flow_of(judge=bot_step(task="{{nothing.here}}")))
