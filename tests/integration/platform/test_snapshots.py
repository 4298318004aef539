"""A command's cost does not grow with its stream."""

from dataclasses import dataclass, field
from typing import Any

import pytest

from tests.integration.platform.toys import (
    A,
    Tallies,
    Tally,
    add,
    column,
    eventually,
    runtime_on,
    total,
)


@pytest.fixture
async def long_stream(runtime, database):
    """2,500 events, which is more than a page, and a snapshot of them all."""
    await add(runtime, A, times=2500)
    await eventually(lambda: database.fetchval("SELECT version = 2500 FROM snapshots"))


async def test_a_warm_command_is_one_statement(long_stream, runtime, database, monkeypatch):
    statements, acquire = [], type(database).acquire
    monkeypatch.setattr(type(database), "acquire", lambda p: statements.append(1) or acquire(p))

    assert await add(runtime, A) == 2501
    assert len(statements) == 1


async def test_a_cold_replica_reads_the_snapshot_and_the_tail(long_stream, runtime, platform):
    await add(runtime, A, times=3)
    decider = Tallies()

    assert await total(runtime_on(platform, decider), A) == 2503
    assert decider.evolved == 3


async def test_a_stream_keeps_its_trace_across_a_snapshot(long_stream, platform, database):
    assert await add(runtime_on(platform), A) == 2501
    assert len(await column(database, "SELECT DISTINCT traceparent FROM events")) == 1


async def test_a_snapshot_of_another_shape_is_replaced(long_stream, platform, database):
    @dataclass
    class Wider(Tally):
        colour: str = "red"

    class Next(Tallies):
        state_type = Wider

    old, first, second = await database.fetchval("SELECT shape FROM snapshots"), Next(), Next()
    assert await total(runtime_on(platform, first), A) == 2500
    await eventually(lambda: database.fetchval("SELECT shape <> $1 FROM snapshots", old))
    assert await total(runtime_on(platform, second), A) == 2500

    assert (first.evolved, second.evolved) == (2500, 0)


async def test_a_spoilt_snapshot_is_ignored(long_stream, platform, database):
    await database.execute("UPDATE snapshots SET state = 'torn'")

    assert await total(runtime_on(platform), A) == 2500


async def test_a_state_that_cannot_be_saved_fails_no_command(platform):
    @dataclass
    class Odd(Tally):
        extra: Any = field(default_factory=object)

    class Odds(Tallies):
        state_type = Odd

    assert await add(runtime_on(platform, Odds()), A, times=500) == 500
