"""What the runtime relies on, of both logs: that in Postgres, and that in a run's folder."""

import asyncio
import json

import pytest

from relay.runs.local.file_log import FileBlobs, FileLog
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import MAX_EVENT_BYTES, Stores, StreamChange
from relay_proto.content import Content
from relay_proto.errors import BlobMissing, IdempotencyConflict, LimitExceeded
from tests.integration.platform.toys import (
    WORKSPACE,
    A,
    Added,
    B,
    Noted,
    Tallies,
    add,
    appending,
    origin,
    total,
)


@pytest.fixture
async def in_postgres(platform, other):
    return platform.stores, other.stores


@pytest.fixture
def in_files(tmp_path):
    (tmp_path / "blobs").mkdir()
    blobs = FileBlobs(tmp_path / "blobs")
    return [Stores(FileLog(tmp_path / "events.jsonl", blobs), blobs) for _ in range(2)]


@pytest.fixture(params=["in_postgres", "in_files"])
def pair(request):
    """One store, as two processes see it."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def log(pair):
    return pair[0].log


async def amounts(log, stream, after=0, **more):
    return [(r.version, r.event().amount) for r in await log.read_stream(stream.key, after, **more)]


async def test_a_stream_is_read_in_order_from_any_version_by_anyone(pair):
    mine, theirs = (stores.log for stores in pair)
    assert await amounts(theirs, A) == []
    await mine.append(appending(A, Added(amount=5), Added(amount=6)))
    await mine.append(appending(B, Added(amount=9)))
    assert await theirs.append(appending(A, Added(amount=7), at=2)) == 4

    assert await amounts(mine, A) == await amounts(theirs, A) == [(1, 5), (2, 6), (3, 7)]
    assert await amounts(mine, A, after=1, limit=1) == [(2, 6)]


@pytest.mark.parametrize("version", [0, 2])
async def test_an_append_at_another_version_is_a_conflict(pair, version):
    await pair[0].log.append(appending(A, Added()))

    assert await pair[1].log.append(appending(A, Added(), at=version)) == "conflict"
    assert await amounts(pair[0].log, A) == [(1, 1)]


async def test_an_append_to_two_streams_is_stored_whole_or_not_at_all(log):
    changes = [StreamChange(A.key, 0, [Added()]), StreamChange(B.key, 3, [Added()])]

    assert await log.append(appending(A)._replace(changes=changes)) == "conflict"
    assert await amounts(log, A) == []


async def test_a_command_is_stored_once_with_its_answer(pair):
    position = await pair[0].log.append(appending(A, Added(), id="once"))

    assert await pair[1].log.append(appending(A, Added(), at=1, id="once")) == "repeat"
    assert await pair[1].log.stored_answer(origin("once")) == ("digest", b"{}", position)
    assert await pair[1].log.stored_answer(origin("once", actor="agent")) is None


async def test_an_event_comes_back_as_it_was_written(log):
    value = {"zebra": "a\0b\n\u2028", "b": None, "a": [1.0, "é", 10**30]}
    await log.append(append := appending(A, Noted(value=value), id="the-id"))

    [got] = await log.read_stream(A.key, 0)
    assert json.dumps(got.event().value) == json.dumps(value)
    assert (got.time, got.command_id, got.actor) == (append.time, "the-id", "owner")
    assert got.traceparent == append.traceparent


async def test_an_event_may_take_256_kib_and_not_a_byte_more(log):
    room = MAX_EVENT_BYTES - len(Noted(value="").encode())

    with pytest.raises(LimitExceeded):
        await log.append(appending(A, Noted(value="x" * (room + 1))))
    assert await log.append(appending(A, Noted(value="x" * room))) == 1


async def test_an_event_cannot_name_a_blob_that_is_not_stored(pair):
    made = Content.blob_of(b"\xff" * 100_000)
    named = Content(blob=made.blob)

    assert await pair[0].log.append(appending(A, Noted(content=named))) == "blob_missing"
    with pytest.raises(BlobMissing):
        await pair[0].blobs.read(WORKSPACE, named)
    await pair[0].blobs.put(WORKSPACE, [made, made])
    assert await pair[1].log.append(appending(A, Noted(content=named))) == 1
    assert await pair[1].blobs.read(WORKSPACE, named) == made.data


async def test_two_runtimes_that_race_lose_nothing_and_repeat_nothing(pair):
    runtimes = [Runtime([Tallies()], stores) for stores in pair]
    await asyncio.gather(*(add(r, A, id=f"id-{n}") for n in range(20) for r in runtimes))

    assert [await total(runtime, A) for runtime in runtimes] == [20, 20]
    assert await runtimes[0].read(A, lambda tally: tally.total, at=7) == 7
    with pytest.raises(IdempotencyConflict):
        await add(runtimes[1], A, 2, id="id-0")
