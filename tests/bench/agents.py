"""The measures of agents and their mail."""

import asyncio
import json
import subprocess
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from statistics import median

import psutil

from relay import AgentRelay
from tests.bench.stopwatch import PATIENCE_SECONDS, stopwatch

IDLE_AGENTS, READERS, MESSAGES_EACH, POSTS = 200, 50, 20, 100
HISTORY, TIMED, AT_ONCE = 20_000, 1000, 20
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def measure(bench):
    for part in (beside_the_broker, deliveries, more_agents, long_history, idle_agents):
        asyncio.run(part(bench))


@asynccontextmanager
async def team(bench, workspace):
    """Gives an `AgentRelay`, a function that spawns a ready agent, and their stopwatch."""

    async def spawn():
        agent = await relay.spawn_agent(cli="timed")
        await agent.wait_for_ready(PATIENCE_SECONDS)
        return agent

    with stopwatch() as watch:
        harnesses = {"timed": {"command": watch.command, "ready": "^> $"}}
        async with AgentRelay(
            broker_name=workspace, cwd=bench.folder, harnesses=harnesses, request_timeout=120
        ) as relay:
            yield relay, spawn, watch


async def beside_the_broker(bench):
    async def spawn_to_send():
        return (await spawn()).send

    async with team(bench, "latency") as (_, spawn, watch):
        ours = await watch.agents(spawn_to_send, bench.rounds)
    theirs = _time_the_broker(bench)
    for what, name, target in (
        ("first", "first message to an agent", 10),
        ("later", "later messages", 10),
        ("ready", "spawn to ready", 1),
    ):
        ratio = bench.figure(f"Agent Relay, {name}", theirs[what], "ms")
        ratio /= bench.figure(f"Relay, {name}", ours[what], "ms")
        bench.figure(f"Agent Relay over Relay, {name}", [ratio], "x", at_least=target)


def _time_the_broker(bench):
    """Where the host allows, in a network namespace, from which it can reach nothing."""
    apart = ["unshare", "--map-root-user", "--net", *WITH_LOOPBACK]
    try:
        subprocess.run([*apart, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        apart = []
    python = Path(bench.peers_python).absolute()
    command = [*apart, python, "-m", "tests.bench.broker", str(bench.rounds)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


async def deliveries(bench):
    async with team(bench, "deliveries") as (relay, spawn, watch):
        agents = [await spawn() for _ in range(READERS)]

        async def rate(sends, at_once):
            began, before = time.perf_counter(), watch.arrivals.total()
            await _at_once(at_once, sends)
            await _until_confirmed(bench, "deliveries")
            return (watch.arrivals.total() - before) / (time.perf_counter() - began)

        def direct():
            return (agent.send(watch.text()) for _ in range(MESSAGES_EACH) for agent in agents)

        def posts():
            return (relay.send("#general", watch.text()) for _ in range(POSTS))

        for name, sends, at_once in (("direct", direct, READERS), ("channel", posts, 1)):
            rates = [await rate(sends(), at_once) for _ in range(bench.rounds)]
            bench.figure(
                f"Deliveries to {READERS} agents, {name}", rates, "a second", at_least=1000
            )
        assert watch.arrivals.total() == bench.rounds * READERS * (MESSAGES_EACH + POSTS)


async def more_agents(bench):
    """Each message goes to the next agent in turn, once the one before it has arrived."""
    async with team(bench, "crowd") as (_, spawn, watch):
        agents, costs = [], []
        for size in (IDLE_AGENTS // 10, IDLE_AGENTS):
            agents += [await spawn() for _ in range(size - len(agents))]
            rounds = [
                median([await watch.message(agents[n % size].send) for n in range(IDLE_AGENTS)])
                for _ in range(bench.rounds)
            ]
            costs.append(bench.figure(f"A message, with {size} agents", rounds, "ms"))
    bench.figure("With many agents over with few", [costs[1] / costs[0]], "x", at_most=1.5)


async def long_history(bench):
    """All to one agent. The timed ones go one by one, each when the agent is idle."""

    async def one_by_one():
        times = []
        for _ in range(TIMED):
            times.append(await watch.message(agent.send))
            await agent.wait_for_idle(PATIENCE_SECONDS)
        return [median(times)]

    async with team(bench, "history") as (_, spawn, watch):
        agent = await spawn()
        first = await one_by_one()
        await _at_once(AT_ONCE, (agent.send(watch.text()) for _ in range(HISTORY - 2 * TIMED)))
        await _until_confirmed(bench, "history")
        last = await one_by_one()
        assert list(watch.arrivals.values()) == [1] * HISTORY
    before = bench.figure(f"A message of the first {TIMED:,} of {HISTORY:,}", first, "ms")
    after = bench.figure(f"A message of the last {TIMED:,}", last, "ms")
    bench.figure("The last messages over the first", [after / before], "x", at_most=1.5)


async def idle_agents(bench):
    """On new processes, so that no memory that an earlier measure has freed is used again."""
    bench.cli.json("down")
    bench.cli.json("up")
    async with team(bench, "idle") as (_, spawn, watch):

        def own_memory():
            return bench.memory_mb(p for p in bench.processes() if not _runs(p, watch.command))

        async def used():
            await watch.message((agent := await spawn()).send)
            return agent

        await (await used()).release()
        shares_before = await asyncio.to_thread(bench.idle_cpu)
        before = own_memory()
        for _ in range(IDLE_AGENTS):
            await used()
        shares = await asyncio.to_thread(bench.idle_cpu)
        after, how = own_memory(), f"with {IDLE_AGENTS} idle agents"
    bench.figure(f"Relay's own memory {how}", [after], "MB")
    bench.figure("Its growth for each agent", [(after - before) / IDLE_AGENTS], "MB", at_most=1)
    without = bench.figure("CPU of the stack with no agent", shares_before, "% of a core")
    share = bench.figure(f"CPU of the stack {how}", shares, "% of a core")
    bench.figure("With them over without", [share / without], "x", at_most=1.5)


def _runs(process, command):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline() == command


async def _at_once(count, calls):
    """`calls` is a generator, which the workers share."""

    async def work():
        for call in calls:
            await call

    await asyncio.gather(*(work() for _ in range(count)))


async def _until_confirmed(bench, workspace):
    """As the read models have it, once they have every message that was sent."""
    query = (
        "select (select position from subscribers where name = 'read_models')"
        " = (select max(position) from events) and not exists"
        f" (select from deliveries where workspace = '{workspace}' and state <> 'confirmed')"
    )
    async with asyncio.timeout(5 * PATIENCE_SECONDS):
        while not await asyncio.to_thread(bench.cli.sql, query):
            await asyncio.sleep(0.1)
