"""What script steps cost the spawner, on a quiet host and on a crowded one."""

import asyncio
import subprocess
import time
from contextlib import contextmanager

from relay import create_orchestrator, define_flow, step
from tests.bench.flows import timed
from tests.support.stacks import eventually, handles, result_of, start_run

STEPS, RUNS = 20, 15
IDLE_PROCESSES, CANCELLED_STEPS = 1000, 120


def measure(bench):
    [spawner] = handles(bench.cli.json("status"), "spawner")
    run = _chain_of_scripts()
    timed(bench, run, runs=2)
    alone = _cost_of_a_step(bench, spawner, run, "alone")
    with _idle_processes():
        crowd = f"beside {IDLE_PROCESSES:,} processes"
        crowded = _cost_of_a_step(bench, spawner, run, crowd)
        bench.figure(f"The spawner's CPU {crowd} over alone", [crowded / alone], "x", at_most=1.5)
        took, used = zip(*(_cancel(bench, spawner) for _ in range(bench.rounds)), strict=True)
    name = f"Cancelling {CANCELLED_STEPS} running steps"
    bench.figure(f"{name}: until the run has ended", took, "s", at_most=3)
    bench.figure(f"{name}: the spawner's CPU", used, "s", at_most=3)


def _chain_of_scripts():
    names = [f"step{number}" for number in range(STEPS)]
    steps = {
        name: step.script(run="true", depends_on=names[:number][-1:])
        for number, name in enumerate(names)
    }
    flow = define_flow(name="scripts", version="1", steps=steps)

    async def run():
        result = await create_orchestrator().run(flow)
        assert result.status == "succeeded", result.error

    return run


def _cost_of_a_step(bench, spawner, run, where):
    times, costs = [], []
    for _ in range(bench.rounds):
        before = _cpu_seconds(spawner)
        times.append(1000 * timed(bench, run, RUNS) / RUNS / STEPS)
        costs.append(1000 * (_cpu_seconds(spawner) - before) / RUNS / STEPS)
    bench.figure(f"A `true` step, {where}: time", times, "ms")
    return bench.figure(f"A `true` step, {where}: the spawner's CPU", costs, "ms", at_most=5)


def _cancel(bench, spawner):
    """Return the seconds that a cancel takes, and the seconds of CPU that it costs the spawner."""
    steps = {f"step{number}": step.script(run="sleep 600") for number in range(CANCELLED_STEPS)}
    flow = define_flow(name="sleeps", version="1", steps=steps, parallelism=CANCELLED_STEPS)
    run_id = start_run(flow)

    def sleeping():
        return sum(child.name() == "sleep" for child in spawner.children())

    eventually(lambda: sleeping() == CANCELLED_STEPS)
    began, before = time.perf_counter(), _cpu_seconds(spawner)
    asyncio.run(create_orchestrator().cancel(run_id))
    assert result_of(run_id).status == "cancelled"
    measured = time.perf_counter() - began, _cpu_seconds(spawner) - before
    assert sleeping() == 0
    return measured


def _cpu_seconds(process):
    """Of all its threads, in the kernel too, and without the programs that it has started."""
    times = process.cpu_times()
    return times.user + times.system


@contextmanager
def _idle_processes():
    idle = []
    try:
        while len(idle) < IDLE_PROCESSES:
            idle.append(subprocess.Popen(["sleep", "3600"], start_new_session=True))
        yield
    finally:
        for process in idle:
            process.kill()
            process.wait()
