"""The measures of flows. A clock stops only when the read models have caught up."""

import asyncio
import json
import time
from collections import defaultdict
from statistics import median

from relay import create_orchestrator, define_flow, step
from tests.support.stacks import eventually, frozen, handles, kill

STEPS, RUNS, AT_ONCE, WARM_UP_RUNS = 10, 500, 100, 5


def chain(bench, length):
    """Scripted prompt steps, each of which hands a count to the next."""
    folder = bench.folder / f"chain-{length}"
    folder.mkdir(exist_ok=True)
    names = [f"step{number}" for number in range(length)]
    replies = {name: {"count": number + 1} for number, name in enumerate(names)}
    (folder / "replies.json").write_text(json.dumps(replies))
    steps = {
        name: step.prompt(
            prompt="Add one.", depends_on=before, context_from=before, output={"handoff": name}
        )
        for number, name in enumerate(names)
        for before in [names[number - 1 : number]]
    }
    flow = define_flow(name="chain", version="1", steps=steps)

    async def run():
        result = await create_orchestrator().run(flow, flow_dir=folder, flag_provider="scripted")
        assert result.handoffs[names[-1]] == {"count": length}, result.error

    return run


def timed(bench, run, runs=1, at_once=1):
    async def run_all():
        slots = asyncio.Semaphore(at_once)

        async def one():
            async with slots:
                await run()

        await asyncio.gather(*(one() for _ in range(runs)))

    with bench.cli.http() as http:
        began = time.perf_counter()
        asyncio.run(run_all())
        while http.get("/v1/status").json()["lag"]:
            time.sleep(0.005)
        return time.perf_counter() - began


def idle_memory(bench):
    assert bench.cli.json("demo", cwd=bench.folder)["status"] == "succeeded"
    bench.figure(
        "Summed PSS of the idle stack, after a run",
        [bench.memory_mb(bench.processes())],
        "MB",
        at_most=600,
    )


def throughput(bench):
    run = chain(bench, STEPS)
    timed(bench, run, WARM_UP_RUNS, AT_ONCE)
    for runs, at_once, target in ((RUNS, AT_ONCE, 4), (RUNS // 10, 1, 0.6)):
        rates, costs = defaultdict(list), defaultdict(list)
        for _ in range(bench.rounds):
            before = bench.cpu_by_name()
            rates["Relay"].append(runs * STEPS / timed(bench, run, runs, at_once))
            for name, seconds in (bench.cpu_by_name() - before).items():
                costs[name].append(1000 * seconds / runs / STEPS)
            for peer in ("DBOS", "LangGraph"):
                rates[peer].append(bench.peer(peer.lower(), runs, at_once))
        how = f"{at_once} run{'s' * (at_once > 1)} at once"
        ours, *peers = (bench.figure(f"{who}, {how}", rates[who], "steps/s") for who in rates)
        bench.figure(f"Relay over the better, {how}", [ours / max(peers)], "x", at_least=target)
        print("ms of CPU a step:", ", ".join(f"{n} {median(ms):.2f}" for n, ms in costs.items()))


def long_chain(bench):
    costs = []
    for length in (500, 5000):
        run = chain(bench, length)
        each = [1000 * timed(bench, run) / length for _ in range(bench.rounds)]
        costs.append(bench.figure(f"A step of a chain of {length:,}", each, "ms"))
    bench.figure(
        "The long chain's step over the short one's", [costs[1] / costs[0]], "x", at_most=1.5
    )


def recovery(bench):
    """From `kill -9` of the spawner that runs a step, to the start of that step's next attempt."""
    restarted = [_recover(bench, stays_dead=False) for _ in range(bench.rounds)]
    bench.figure("A run goes on: its spawner is restarted", restarted, "s", at_most=10)
    bench.cli.json("up", "--replicas", "2")
    replaced = [_recover(bench, stays_dead=True) for _ in range(bench.rounds)]
    bench.figure("A run goes on: its spawner stays dead, another is up", replaced, "s", at_most=10)
    bench.cli.json("up", "--replicas", "1")


def _recover(bench, stays_dead):
    script = 'touch "$MARKS/$RELAY_RUN_ID.$RELAY_ATTEMPT"; [ $RELAY_ATTEMPT = 2 ] || sleep 60'
    work = step.script(run=["sh", "-c", script], env={"MARKS": str(bench.folder)})
    flow = define_flow(name="recovery", version="1", steps={"work": work})
    status = bench.cli.json("up")
    handle = asyncio.run(create_orchestrator().start(flow))
    eventually((bench.folder / f"{handle.run_id}.1").exists)
    events = bench.cli.json("events", handle.run_id)["events"]
    node = next(event["data"]["node"] for event in events if "node" in event["data"])
    victim = "spawner-2" if node.endswith("-2") else "spawner"
    with frozen(handles(status, "supervisor") if stays_dead else []):
        began = time.perf_counter()
        kill(handles(status, victim))
        eventually((bench.folder / f"{handle.run_id}.2").exists)
        took = time.perf_counter() - began
    assert asyncio.run(handle.result()).status == "succeeded"
    bench.cli.recovered(status, victim)
    return took
