"""The one timer: `streams.wake_at`."""

import asyncio
from datetime import UTC, datetime, timedelta

from relay_platform.log.timers import Timers
from relay_proto.decider import Wake
from tests.integration.platform.toys import (
    A,
    B,
    Needed,
    Tallies,
    column,
    eventually,
    record,
    runtime_on,
)


def after(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def timers_on(platform, decider=None, category="tally"):
    return Timers(platform.database, runtime_on(platform, decider), category)


async def wake_at(database, stream):
    return await database.fetchval("SELECT wake_at FROM streams WHERE stream = $1", stream.key)


async def rung(database):
    return await column(database, "SELECT stream FROM events WHERE type = 'toy.rang'")


async def test_another_replica_wakes_a_stream_when_its_time_comes(runtime, other, background):
    background(timers_on(other).run())
    await record(runtime, B, Needed(wake_at=after(3600)))
    await record(runtime, A, Needed(wake_at=after(0.1)))

    assert await eventually(lambda: rung(other.database)) == [A.key]
    assert await wake_at(other.database, A) is None


async def test_two_replicas_wake_a_stream_once_and_keep_no_answer(runtime, platform, other):
    await record(runtime, A, Needed(wake_at=after(-1)))

    await asyncio.gather(timers_on(platform).wake_due(), timers_on(other).wake_due())

    assert await rung(other.database) == [A.key]
    assert await column(other.database, "SELECT actor FROM commands") == ["owner"]


async def test_only_a_wake_up_puts_a_wake_up_off(runtime, platform, database):
    soon, later = after(-1), after(3600)
    await record(runtime, A, Needed(wake_at=soon))
    await record(runtime, A, Needed(wake_at=later))
    assert await wake_at(database, A) == soon

    await timers_on(platform).wake_due()

    assert await wake_at(database, A) == later
    assert await rung(database) == []


async def test_a_command_may_bring_a_wake_up_forward_or_call_it_off(runtime, database):
    for time in (after(3600), after(60), None):
        await record(runtime, A, Needed(wake_at=time))
        assert await wake_at(database, A) == time


async def test_timers_leave_other_categories_alone(runtime, platform, database):
    due = after(-1)
    await record(runtime, A, Needed(wake_at=due))

    await timers_on(platform, category="tall").wake_due()

    assert await wake_at(database, A) == due


async def test_a_stream_that_cannot_be_woken_waits_and_blocks_no_other(runtime, platform, database):
    class Brittle(Tallies):
        def decide(self, state, command, now):
            if isinstance(command, Wake) and state and state.needs.holders:
                raise RuntimeError("a bug")
            return super().decide(state, command, now)

    await record(runtime, A, Needed(wake_at=after(-2), holders=("bad",)))
    await record(runtime, B, Needed(wake_at=after(-1)))

    await timers_on(platform, Brittle()).wake_due()

    assert await rung(database) == [B.key]
    assert await wake_at(database, A) > after(10)
