"""Spawning, waiting and releasing, as a program sees them."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel, field_validator

from relay import (
    AgentEnded,
    AgentRelay,
    Forbidden,
    InvalidRequest,
    InvalidResult,
    Models,
    NameTaken,
    NotFound,
    UnknownCli,
)
from tests.support.bots import (
    HARNESSES,
    SECONDS,
    acting_as,
    pid_of,
    ready_bot,
    shows,
    soon,
    team,
    use_settings,
)
from tests.support.repositories import new_repository

pytestmark = pytest.mark.usefixtures("relay")


class Verdict(BaseModel):
    decision: str
    notes: list[str]

    @field_validator("decision")
    @classmethod
    def _is_no_shrug(cls, decision):
        assert decision != "shrug"
        return decision


async def test_an_agent_takes_its_task_and_ends_with_the_block():
    calls = []

    async def succeeded(agent):
        calls.append(agent)

    async with team(channels=["dev"]) as relay:
        bot = await relay.spawn_agent(
            cli="bot",
            model=Models.Claude.SONNET,
            task="Count the files.",
            on_start=calls.append,
            on_success=succeeded,
            on_error=calls.append,
        )
        await bot.wait_for_idle(SECONDS)
        assert calls == [{"cli": "bot", "model": "sonnet", "task": "Count the files."}, bot]
        assert (bot.name, bot.status, bot.exit_code) == ("Bot", "idle", None)
        assert "Count the files." in await bot.screen()
        assert "Heard.\r\n" in await bot.output()
        (turn,) = await bot.turns()
        assert "Count the files." in turn.input
        assert await relay.agents() == [bot] == [await relay.agent("BOT")]
        assert {c.name: c.members for c in await relay.channels()}["dev"] == ["Bot"]
    assert bot.status == "released"
    assert not psutil.pid_exists(pid_of("Bot"))
    with pytest.raises(InvalidRequest, match="has been closed"):
        await relay.agents()


async def test_a_detached_agent_outlives_a_relay_that_was_never_entered():
    relay = team()
    kept, free = await ready_bot(relay, "Kept"), await ready_bot(relay, "Free", detached=True)
    await relay.close()
    await relay.close()
    async with AgentRelay() as later:
        assert [agent.id for agent in await later.agents()] == [free.id]
        assert (await later.agent("Kept")).status == kept.status == "released"
        assert len(await later.agents(ended=True)) == 2
        found = await later.agent("Free")
        await found.wait_for_ready(0)
        await asyncio.gather(found.release(), found.release())
        assert found.status == "released"


async def test_a_refused_spawn_reaches_on_error_and_is_raised(tmp_path):
    errors = []
    (tmp_path / "plain.sh").touch()
    async with team() as relay:
        await ready_bot(relay)
        for kind, words, options in [
            (NameTaken, "is taken", {"cli": "bot", "name": "bot"}),
            (NameTaken, "looks like an id", {"cli": "bot", "name": "0123456789abcdef"}),
            (UnknownCli, "Did you mean 'bot'", {"cli": "bott"}),
            (UnknownCli, "Name only the program", {"cli": "python bot.py"}),
            (UnknownCli, "is not executable", {"cli": "./plain.sh"}),
            (InvalidRequest, "No spawner serves the pool 'gpu'", {"cli": "bot", "pool": "gpu"}),
            (InvalidRequest, "no folder", {"cli": "bot", "cwd": "nowhere"}),
            (InvalidRequest, "name: 'A B' is not a name", {"cli": "bot", "name": "A B"}),
            (InvalidRequest, "is not a schema", {"cli": "bot", "result": {"schema": "int"}}),
        ]:
            with pytest.raises(kind, match=words) as raised:
                await relay.spawn_agent(**options, on_error=errors.append)
            assert errors.pop() is raised.value
        with pytest.raises(TypeError, match="Did you mean 'skip_relay_prompt'"):
            await relay.spawn_agent(cli="bot", skipRelayPrompt=True)
        with pytest.raises(TypeError, match="Give the result as"):
            await relay.spawn_agent(cli="bot", result=Verdict)
        for name in ("Nobody", "../keepers", "Bot?wait=1", ""):
            with pytest.raises(NotFound):
                await relay.agent(name)
        assert len(await relay.agents()) == 1


async def test_an_agent_gets_the_callers_folder_environment_and_settings(
    relay, tmp_path, monkeypatch
):
    show = {"command": ["sh", "-c", 'echo "$A $B $C $D $0 in ${PWD##*/}"'], "env": {"D": "d"}}
    use_settings(monkeypatch, relay, tmp_path, harnesses={"show": show})
    monkeypatch.setenv("A", "a")
    (tmp_path / "inner").mkdir()
    async with AgentRelay(env={"B": "b", "C": "default"}) as caller:
        here = await caller.spawn_agent(cli="show", env={"C": "c"}, args=["arg"])
        there = await caller.spawn_agent(cli="show", cwd="inner")
        assert [await agent.wait_for_exit(SECONDS) for agent in (here, there)] == [0, 0]
        assert await here.screen() == f"a b c d arg in {tmp_path.name}"
        assert await there.screen() == "a b default d sh in inner"


async def test_a_worktree_is_a_branch_of_the_callers_repository(tmp_path):
    new_repository(tmp_path / "project", {"a.txt": "a"})
    async with team(cwd="project") as relay:
        own = await (await ready_bot(relay, "Own", worktree=True)).refresh()
        pair = [await ready_bot(relay, name, worktree={"key": "pair"}) for name in "AB"]
        assert pair[0].view.cwd == pair[1].view.cwd != own.cwd
        assert own.branch
        assert Path(own.cwd, "a.txt").read_text() == "a"


async def test_a_wait_says_what_kept_it(tmp_path):
    async with team() as relay:
        bot = await ready_bot(relay, task="Show a dialog.")
        await soon(lambda: bot.status == "blocked")
        with pytest.raises(
            TimeoutError, match=r"(?s)not idle after 0.1 s: it is blocked.*Allow it"
        ):
            await bot.wait_for_idle(0.1)
        await bot.write("y\r")
        await bot.wait_for_idle(SECONDS)

        waiting = asyncio.create_task(bot.wait_for_result())
        await bot.send("Now crash.")
        with pytest.raises(AgentEnded, match=r"(?s)Bot has ended.*Out of luck"):
            await waiting
        assert (bot.status, bot.exit_code, await bot.wait_for_exit(0)) == ("exited", 3, 3)
        with pytest.raises(AgentEnded):
            await bot.write("x")


async def test_its_status_follows_its_work_with_nobody_asking(tmp_path):
    async with team() as relay:
        bot = await ready_bot(relay, restart={"max": 1, "backoff": 0}, task="Now toil.")
        await soon(lambda: (tmp_path / "working").exists() and bot.status == "busy")
        await bot.interrupt()
        await soon(lambda: bot.status == "idle")
        await bot.resize(30, 90)
        await bot.write(b"size\r")
        await shows(bot, "It is 30 90.")

        first_life = pid_of("Bot")
        await bot.send("Now crash.")
        await soon(lambda: not psutil.pid_exists(first_life))
        await bot.send("And crash again.")
        await soon(lambda: bot.status == "exited")
        assert (bot.exit_code, (await bot.refresh()).restarts) == (3, 1)


async def test_on_result_has_had_every_result_when_the_wait_returns():
    seen, heard = [], []

    async def on_result(result):
        await asyncio.sleep(0.05)
        if result.final:
            assert (await bot.wait_for_result()).data == result.data
        seen.append((result.data, result.final, result.metadata))

    draft, long = Verdict(decision="wait", notes=[]), Verdict(decision="ok", notes=["é" * 9000])
    async with team() as relay:
        relay.add_listener("agentResult", heard.append)
        bot = await ready_bot(relay, result={"schema": Verdict, "on_result": on_result})
        with pytest.raises(TimeoutError, match="has given no result"):
            await bot.wait_for_result(0)
        async with acting_as("Bot") as inside:
            with pytest.raises(InvalidResult, match=r"data\.notes"):
                await inside.submit_result({"decision": "ok", "notes": 1})
            await inside.submit_result(draft, final=False)
            await inside.submit_result(long, metadata={"tries": 2})
        results = await asyncio.gather(bot.wait_for_result(SECONDS), bot.wait_for_result(SECONDS))
        assert [result.data for result in results] == [long, long]
        assert seen == [(draft, False, None), (long, True, {"tries": 2})]
        assert [(result.name, result.data) for result in heard] == [("Bot", draft), ("Bot", long)]
    async with AgentRelay() as later:
        assert (await (await later.agent("Bot")).wait_for_result(0)).data == long.model_dump()


async def test_a_result_that_only_a_validator_refuses_goes_back_to_the_agent():
    async with team() as relay:
        bot = await ready_bot(relay, result={"schema": Verdict})
        async with acting_as("Bot") as inside:
            with pytest.raises(InvalidResult, match=r"data\.decision"):
                await inside.submit_result({"decision": "shrug", "notes": []})
            await inside.submit_result({"decision": "ok", "notes": []})
        assert (await bot.wait_for_result(SECONDS)).data == Verdict(decision="ok", notes=[])


async def test_inside_an_agent_it_acts_as_that_agent():
    results = []
    async with team(channels=["dev"]) as relay:
        await ready_bot(relay, "Lead")
        async with acting_as("Lead") as lead:
            contract = {"schema": {"type": "integer"}, "on_result": results.append}
            child = await ready_bot(lead, "Child", result=contract)
            assert child.view.parent == (await lead.agent("me")).id
            assert (await lead.send("#dev", "Begin.")).recipients == ("Child",)
            async with acting_as("Child") as inside:
                await inside.submit_result(7)
            assert [result.data for result in await soon(lambda: results)] == [7]
            with pytest.raises(Forbidden):
                lead.add_listener("message", print)
        assert child.status == "released"
        assert [message.sender for message in await relay.messages("dev")] == ["Lead"]


def test_a_relay_that_is_left_open_releases_its_agents_as_its_loop_ends():
    async def spawn():
        return await ready_bot(team())

    assert asyncio.run(spawn()).status == "released"


BLOCKS_ITS_LOOP = f"""
import asyncio, gc, sys
from relay import AgentRelay

async def main():
    bot = await AgentRelay(harnesses={HARNESSES!r}).spawn_agent(cli="bot", name="Bot")
    gc.collect()  # Nothing here holds the relay.
    await bot.wait_for_ready()
    print(flush=True)
    sys.stdin.read()

asyncio.run(main())
"""


@pytest.mark.full
async def test_an_agent_outlasts_a_blocked_event_loop_but_not_its_program(relay):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BLOCKS_ITS_LOOP], **pipes) as program:
        program.stdout.readline()
        async with team() as watcher:
            bot = await watcher.agent("Bot")
            # This one's lease begins later, and is never renewed. So its end marks the time.
            with relay.http() as http:
                http.headers["X-Relay-Workspace"] = os.environ["RELAY_WORKSPACE"]
                http.put("/v1/keepers/clock").raise_for_status()
                http.post("/v1/agents", json={"cli": "cat", "keeper": "clock"}).raise_for_status()
            await (await watcher.agent("Cat")).wait_for_exit(SECONDS)
            assert (await bot.refresh()).status == "idle"

            program.kill()
            await bot.wait_for_exit(SECONDS)
            assert bot.status == "released"
