"""The measures of large maps and of paused runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor, wait

from relay import create_orchestrator, define_flow, step
from tests.bench.flows import AT_ONCE, timed

PAUSED_RUNS = 1000


def map_of(bench, size):
    folder = bench.folder / "map"
    folder.mkdir(exist_ok=True)
    (folder / "replies.json").write_text('{"work": {"done": true}}')
    body = {"work": step.prompt(prompt="Do {{item}}.", output={"handoff": "result"})}
    each = step.map(over="input", body=body, output={"handoff": "results"})
    flow = define_flow(name="map", version="1", steps={"each": each}, parallelism=16)

    async def run():
        items = [f"task {number}" for number in range(size)]
        options = {"flow_dir": folder, "flag_provider": "scripted"}
        result = await create_orchestrator().run(flow, items, **options)
        assert len(result.handoffs["results"]) == size, result.error

    return run


def large_map(bench):
    times, memories = [], []
    for size in (1000, 10_000):
        took, grew = zip(*(_one_map(bench, size) for _ in range(bench.rounds)), strict=True)
        times.append(bench.figure(f"An item of a map of {size:,}: time", took, "ms"))
        memories.append(bench.figure(f"An item of a map of {size:,}: memory", grew, "kB"))
    for what, (small, large) in (("time", times), ("memory", memories)):
        name = f"The large map's item over the small one's: {what}"
        bench.figure(name, [large / small], "x", at_most=1.5)


def _one_map(bench, size):
    """On new processes, so that no memory that an earlier round has freed is used again."""
    bench.cli.json("down")
    bench.cli.json("up")
    timed(bench, map_of(bench, 100))
    processes = bench.processes()
    peak = before = bench.memory_mb(processes)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(timed, bench, map_of(bench, size))
        while not running.done():
            wait([running], timeout=0.5)
            peak = max(peak, bench.memory_mb(processes))
    return 1000 * running.result() / size, 1000 * (peak - before) / size


def paused_runs(bench):
    gate = step.ask(questions=[{"id": "go", "label": "Go on?", "kind": "confirm"}])
    steps = {"work": step.script(run="true"), "gate": gate}
    flow, paused = define_flow(name="paused", version="1", steps=steps), []

    async def run():
        paused.append(await create_orchestrator().run(flow))
        assert paused[-1].status == "paused"

    timed(bench, run)
    before = _own_processes(bench)
    empty = bench.figure("CPU of the idle stack", bench.idle_cpu(), "% of a core", at_most=2)
    timed(bench, run, PAUSED_RUNS - 1, AT_ONCE)
    how = f"with {PAUSED_RUNS:,} paused runs"
    bench.figure(f"Further processes {how}", [_own_processes(bench) - before], "", at_most=0)
    full = bench.figure(f"CPU of the stack {how}", bench.idle_cpu(), "% of a core")
    bench.figure(f"CPU {how} over that with one", [full / empty], "x", at_most=1.5)
    for one in paused:
        asyncio.run(create_orchestrator().cancel(one.run_id))


def _own_processes(bench):
    """Postgres's backends come and go with the pools' connections."""
    return sum(process.name() != "postgres" for process in bench.processes())
