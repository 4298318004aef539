"""Appends: group commit, order, and what a row holds."""

import asyncio
import json

import asyncpg
import pytest

from relay_platform.bus import commits
from relay_platform.log.event_log import read_between
from relay_platform.log.stores import MAX_EVENT_BYTES
from relay_proto.errors import LimitExceeded, Unavailable
from relay_proto.streams import Event, Stream
from tests.integration.platform.toys import (
    WORKSPACE,
    A,
    Added,
    B,
    C,
    Needed,
    Noted,
    appending,
    column,
    eventually,
    insert_event,
    record,
)


def tally(name):
    return Stream("tally", str(name), WORKSPACE)


async def as_one_group(log, *appends):
    return await asyncio.gather(*map(log.append, appends), return_exceptions=True)


async def test_appends_that_wait_together_share_a_commit(platform, database):
    await as_one_group(platform.log, *(appending(tally(n), Added()) for n in range(600)))

    assert await platform.log.head() == 600
    assert await database.fetchval("SELECT count(DISTINCT xmin::text) FROM events") == 3


async def test_a_reader_misses_nothing_while_two_writers_race(platform, other, database):
    async def write(log, stream):
        for version in range(0, 60, 2):
            await log.append(appending(stream, Added(), Added(), at=version))

    writers = [write(p.log, tally(f"{id(p)}-{n}")) for p in (platform, other) for n in range(5)]
    writing, seen = asyncio.gather(*writers), [0]
    async with database.acquire() as connection, asyncio.timeout(30):
        while seen[-1] < 600:
            seen += [
                event.position for event in await read_between(connection, seen[-1], 2**62, 1000)
            ]
    await writing

    assert seen == list(range(601))


async def test_a_conflict_fails_neither_its_group_nor_leaves_a_gap(platform, database):
    group = appending(A, Added()), appending(B, Added(), at=7), appending(C, Added())

    assert await as_one_group(platform.log, *group) == [2, "conflict", 2]
    assert await column(database, "SELECT position FROM events ORDER BY 1") == [1, 2]


@pytest.mark.parametrize("bad_id", ["nul\0", "lone\ud800"], ids=["server", "driver"])
async def test_a_bad_row_fails_alone(platform, bad_id):
    bad = appending(B, Added())
    bad.origin.__dict__["id"] = bad_id

    before, error, after = await as_one_group(
        platform.log, appending(A, Added()), bad, appending(C, Added())
    )

    assert (before, after) == (1, 2)
    assert isinstance(error, asyncpg.DataError)


async def test_of_two_rivals_in_one_group_the_first_wins(platform):
    for_a_version = appending(A, Added()), appending(A, Added())
    for_an_id = appending(B, Added(), id="same"), appending(C, Added(), id="same")

    assert await as_one_group(platform.log, *for_a_version) == [1, "conflict"]
    assert await as_one_group(platform.log, *for_an_id) == [2, "repeat"]


async def test_an_append_that_is_cut_off_is_unavailable_and_the_next_works(platform, other):
    waiter = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    async with other.database.acquire() as connection, connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(7365290001)")
        cut_off = asyncio.create_task(platform.log.append(appending(A, Added())))
        pid = await eventually(lambda: connection.fetchval(waiter))
        await connection.execute("SELECT pg_terminate_backend($1)", pid)
        with pytest.raises(Unavailable):
            await cut_off

    assert await platform.log.append(appending(A, Added())) == 1


async def test_an_event_says_who_made_it_and_when(platform, database):
    append = appending(A, Added(amount=3), id="the-id")
    await platform.log.append(append)

    assert dict(await database.fetchrow("SELECT * FROM events")) == {
        "position": 1,
        "stream": "tally/a/shop",
        "version": 1,
        "type": "toy.added",
        "schema_version": 1,
        "workspace": "shop",
        "time": append.time,
        "command_id": "the-id",
        "actor": "owner",
        "traceparent": append.traceparent,
        "imported": False,
        "data": b'{"amount":3}',
    }


async def test_data_keeps_nul_and_the_order_of_keys(platform):
    value = {"zebra": "a\0b", "b": None, "a\0": [1.0, "é"]}
    await platform.log.append(appending(A, Noted(value=value)))

    [recorded] = await platform.log.read_stream(A.key, 0)
    assert json.dumps(recorded.event().value) == json.dumps(value)


async def test_an_event_is_never_updated(platform, database):
    await platform.log.append(appending(A, Added()))

    with pytest.raises(asyncpg.PostgresError, match="never updated"):
        await database.execute("UPDATE events SET data = ''")


async def test_an_event_may_take_256_kib_and_not_a_byte_more(platform):
    room = MAX_EVENT_BYTES - len(Noted(value="").encode())

    fits, too_big = await as_one_group(
        platform.log,
        appending(A, Noted(value="x" * room)),
        appending(B, Noted(value="x" * (room + 1))),
    )

    assert isinstance(too_big, LimitExceeded)
    assert "262,145 bytes, over the limit of 256 KiB" in too_big.message
    assert fits == await platform.log.head() == 1


class Priced(Event):
    type = "toy.priced"
    upcasters = (lambda v1: {"dollars": v1["price"]}, lambda v2: {"cents": v2["dollars"] * 100})
    cents: int


async def test_old_rows_are_read_in_todays_shape(platform, database):
    await platform.log.append(appending(A, Priced(cents=100)))
    await insert_event(database, A, 2, Priced.type, b'{"price":2}', schema=1)
    await insert_event(database, A, 3, Priced.type, b'{"dollars":3}', schema=2)
    await insert_event(database, A, 4, Priced.type, b"{}", schema=4)

    *known, later = await platform.log.read_stream(A.key, 0)
    assert [(r.schema_version, r.event().cents) for r in known] == [(3, 100), (1, 200), (2, 300)]
    with pytest.raises(ValueError, match="later release"):
        later.event()


async def test_another_replica_hears_a_stream_grow_and_close(runtime, other):
    watch = commits.StreamWatch()
    await commits.listen(other.bus, [A.category], watch.on_commit)
    await other.bus.nats.flush()

    with watch.signal(A.key) as grown, watch.signal(A.key, only_at_rest=True) as closed:
        await record(runtime, A, Added())
        await eventually(grown.is_set)
        assert not closed.is_set()
        await record(runtime, A, Needed(closed=True))
        await eventually(closed.is_set)
