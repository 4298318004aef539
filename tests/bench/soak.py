"""Memory over 20 minutes of mixed load on two replicas: the chaos trial's, and a stream of runs."""

import asyncio
import os
import time
from dataclasses import replace
from random import Random
from unittest.mock import patch

from tests.bench.flows import STEPS, chain
from tests.chaos.arena import open_arena
from tests.chaos.load import Load

MINUTES, SAMPLE_SECONDS, RUNS_AT_ONCE = 20, 20, 4


def measure(bench):
    samples, runs = asyncio.run(_soak(bench))
    quarter = len(samples) // 4
    print(f"{runs * STEPS:,} further steps. MB each minute:", *(round(s) for s in samples[::3]))
    warm = bench.figure("Services' memory, minutes 5 to 10", samples[quarter : 2 * quarter], "MB")
    late = bench.figure("Minutes 15 to 20", samples[3 * quarter :], "MB")
    bench.figure("The late over the early", [late / warm], "x", at_most=1.05)


async def _soak(bench):
    (folder := bench.folder / "soak").mkdir()
    run, runs, samples = chain(bench, STEPS), 0, []

    async def keep_running():
        nonlocal runs
        while not load.stopping:
            await run()
            runs += 1

    async with open_arena(folder) as arena:
        load, watched = Load(arena, Random(1)), replace(bench, cli=arena.cli)
        own = await asyncio.to_thread(watched.processes)
        with patch.dict(os.environ, RELAY_HOME=str(arena.cli.home.path)):
            async with load.http, asyncio.TaskGroup() as clients:
                await load.prepare()
                for client in (load.run, *[keep_running] * RUNS_AT_ONCE):
                    clients.create_task(client())
                began = time.monotonic()
                while time.monotonic() - began < 60 * MINUTES:
                    await asyncio.sleep(SAMPLE_SECONDS)
                    samples.append(bench.memory_mb(own))
                load.stopping = True
        assert all(process.is_running() for process in own)
    return samples, runs
