"""One seeded trial: load, faults, a quiet end, and the evidence.

A seed fixes the faults and their order, but not the work that each fault meets.
"""

import asyncio
import json
import time
from contextlib import suppress
from random import Random

import asyncpg
import psutil

from tests.chaos import faults, programs
from tests.chaos.arena import open_arena
from tests.chaos.checker import Evidence
from tests.chaos.load import AGENTS, Load

ANSWERS_BETWEEN_FAULTS, SETTLING_SECONDS = 15, 120
_LOG = """SELECT position, stream, version, type, extract(epoch FROM time)::float AS time, data
          FROM events ORDER BY position"""


async def trial(folder, seed, count, fillable=False, say=lambda line: None):
    """The seed fixes the faults and their order. What each of them meets is up to the machine."""
    async with open_arena(folder, fillable) as arena:
        load, chance = Load(arena, Random(f"load {seed}")), Random(seed)
        async with load.http, asyncio.TaskGroup() as tasks:
            await load.prepare()
            clients = tasks.create_task(load.run())
            for number, fault in enumerate(faults.schedule(arena, chance, count), start=1):
                await _until_answered(load, ANSWERS_BETWEEN_FAULTS)
                targets = " ".join(await fault(arena, chance))
                say(f"{time.strftime('%T')} {number} {fault.__name__} {targets}")
            load.stopping = True
            await clients
            return await _settle(arena, load)


async def _until(check, seconds=SETTLING_SECONDS):
    """If it never holds, the checker says what is wrong."""
    deadline = time.monotonic() + seconds
    while not await check() and time.monotonic() < deadline:
        await asyncio.sleep(0.1)


async def _until_answered(load, more):
    """The next fault may come while the stack still recovers, but never into a standstill."""
    wanted = load.answers + more

    async def has_moved():
        return load.answers >= wanted

    await _until(has_moved)


async def _settle(arena, load):
    database = await asyncpg.connect(arena.servers.stack.database_url)

    async def triggers():
        return (await load.call("GET", "/v1/triggers"))["triggers"]

    async def is_quiet():
        unhandled = "SELECT (SELECT max(position) FROM events) - min(position) FROM subscribers"
        unsettled = "SELECT count(*) FROM deliveries WHERE state IN ('queued', 'injected')"
        if await database.fetchval(unhandled) or await database.fetchval(unsettled):
            return False
        return not any(trigger["waiting"] for trigger in await triggers())

    async def no_process_is_left():
        return not _processes_left(arena)

    try:
        await _until(is_quiet)
        unfinished = "SELECT run_id FROM runs WHERE status <> 'succeeded'"
        endings = (load.see_through(id) for (id,) in await database.fetch(unfinished))
        await asyncio.gather(*endings, return_exceptions=True)
        for name in AGENTS:
            await load.call("DELETE", f"/v1/agents/{name}?wait=5")
        await _until(no_process_is_left, 20)
        await _until(is_quiet)
        same = {"Idempotency-Key": "replay"}
        while not (replay := await load.call("POST", "/v1/replay", {"check": True}, None, same))[
            "done"
        ]:
            pass
        costs = await load.call("GET", "/v1/costs", headers={"Relay-Position": "latest"})
        return Evidence(
            told=load.told,
            ledger=[json.loads(line) for line in arena.ledger.read_text().splitlines()],
            log=[{**row, "data": json.loads(row["data"])} for row in await database.fetch(_LOG)],
            triggers=[trigger["name"] for trigger in await triggers()],
            total_cost=costs["total"]["cost_usd"],
            processes_left=_processes_left(arena),
            differences=replay["differences"],
            parked=await database.fetchval("SELECT count(*) FROM parked_events"),
        )
    finally:
        await database.close()


def _processes_left(arena):
    left = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            left += [pid] * (
                psutil.Process(pid).cmdline()[-2:] == [programs.MARK, str(arena.ledger)]
            )
    return left
