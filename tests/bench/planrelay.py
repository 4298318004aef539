"""Many Relays at once, each with both seats in a long poll."""

import asyncio
import json
import random
import time
from statistics import median, quantiles
from urllib.parse import urlsplit

import uvloop

from relay import PlanRelay
from tests.bench.sockets import Socket
from tests.support.planrelay import SETUP, A, B

RELAYS, SECONDS, FLAT_OUT_TURNS, QUIET_SECONDS = 200, 10, 10, 12
MESSAGE = "A paragraph about the code, as an agent might write it. " * 20
TRANSACTIONS = "select xact_commit from pg_stat_database where datname = current_database()"


class SeatSocket(Socket):
    async def open(self, access):
        self._path = f"/v1/relays/{access.relay_id}/turns"
        return await super().open(urlsplit(access.mcp_url), access.token)

    async def request(self, method, query="", body=b""):
        return await super().request(method, self._path + query, body)


class Pair:
    """A Relay whose seats both poll, all the time."""

    async def open(self, plans):
        relay = await plans.create(**SETUP, round_limit=50)
        seats = [(await plans.join(relay.invitations[seat].code)).access for seat in (A, B)]
        self._senders = [await SeatSocket().open(access) for access in seats]
        self._pollers = [await SeatSocket().open(access) for access in seats]
        self._woken = [asyncio.Queue(), asyncio.Queue()]
        self._polls = [asyncio.create_task(self._poll(seat)) for seat in (0, 1)]
        self._turns = 0
        return self

    async def _poll(self, seat):
        after = 0
        while True:
            page = await self._pollers[seat].request("GET", f"?after={after}&wait=50")
            after = page["after"]
            if any(turn["written_by"] == "other_agent" for turn in page["turns"]):
                self._woken[seat].put_nowait(time.perf_counter())

    async def take_turn(self):
        """Milliseconds from sending it to the other seat's having read it."""
        seat, self._turns = self._turns % 2, self._turns + 1
        body = json.dumps({"turn": self._turns, "message": MESSAGE}).encode()
        began = time.perf_counter()
        await self._senders[seat].request("POST", body=body)
        return 1000 * (await asyncio.wait_for(self._woken[1 - seat].get(), 20) - began)

    def close(self):
        for poll in self._polls:
            poll.cancel()
        for socket in (*self._senders, *self._pollers):
            socket.writer.close()


def measure(bench):
    uvloop.run(_measure(bench))


async def _measure(bench):
    plans = PlanRelay(workspace="relays")
    alone = await Pair().open(plans)
    await alone.take_turn()
    one = [median(await _paced([alone])) for _ in range(bench.rounds)]
    before = bench.memory_mb(bench.processes())
    alone.close()

    pairs = [await Pair().open(plans) for _ in range(RELAYS)]
    waiting = await _transactions_a_second(bench)
    many = [await _paced(pairs) for _ in range(bench.rounds)]
    memory = bench.memory_mb(bench.processes())
    rates = [await _flat_out(pairs) for _ in range(bench.rounds)]
    for pair in pairs:
        pair.close()
    idle = await _transactions_a_second(bench)

    single = bench.figure("From a turn to the other seat's waking, one Relay", one, "ms")
    loaded = bench.figure(f"With {RELAYS} Relays", [median(times) for times in many], "ms")
    bench.figure("Its 99th percentile", [quantiles(times, n=100)[-1] for times in many], "ms")
    bench.figure(f"{RELAYS} Relays over one", [loaded / single], "x", at_most=3)
    bench.figure(f"Turns of {RELAYS} Relays that never pause", rates, "a second")
    bench.figure(f"Memory of the stack with {2 * RELAYS} long polls", [memory], "MB")
    bench.figure("Its growth for each Relay", [(memory - before) / RELAYS], "MB")
    bench.figure("Postgres transactions with no seat waiting", [idle], "a second")
    bench.figure(f"With {2 * RELAYS} waiting", [waiting], "a second")
    bench.figure("With them over without", [waiting / idle], "x", at_most=1.2)


async def _paced(pairs):
    """Each takes a turn a second, at a moment of its own."""

    async def keep_pace(pair, start):
        times = []
        for second in range(SECONDS):
            await asyncio.sleep(start + second - time.monotonic())
            times.append(await pair.take_turn())
        return times

    now, chance = time.monotonic(), random.Random(0)
    paced = (keep_pace(pair, now + 0.5 + chance.random()) for pair in pairs)
    return [taken for times in await asyncio.gather(*paced) for taken in times]


async def _flat_out(pairs):
    async def hurry(pair):
        for _ in range(FLAT_OUT_TURNS):
            await pair.take_turn()

    began = time.perf_counter()
    await asyncio.gather(*map(hurry, pairs))
    await PlanRelay(workspace="relays").relays(limit=1)  # It waits for the read models.
    return len(pairs) * FLAT_OUT_TURNS / (time.perf_counter() - began)


async def _transactions_a_second(bench):
    """Postgres reports a connection's counts up to 10 s late, so the span begins after that."""
    counts = []
    for _ in range(2):
        await asyncio.sleep(QUIET_SECONDS)
        counts.append(await asyncio.to_thread(bench.cli.sql, TRANSACTIONS))
    return (counts[1] - counts[0]) / QUIET_SECONDS
