"""A prune beside appends, puts and readers."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from relay_platform.log.subscribers import Subscription
from relay_platform.workspaces.prune import Pruner
from relay_projector.read_models import ReadModels
from relay_proto.content import Content
from relay_proto.errors import BlobMissing, Pruned
from relay_proto.runs.events import RunResumed, RunStarted, StepEnded
from relay_proto.runs.values import Fork, run_stream
from relay_proto.runs.views import KeptSteps
from relay_proto.streams import Stream
from tests.integration.platform.runs import log_run, replay
from tests.integration.platform.toys import (
    WORKSPACE,
    A,
    Needed,
    Noted,
    Tallies,
    add,
    appending,
    column,
    eventually,
    insert_event,
    origin,
    record,
    runtime_on,
    total,
)

LOG_LOCK = 7_365_290_001


class TalliesAsRuns(Tallies):
    category = "run"


def pruner(database, days_on=0):
    as_of = datetime.now(UTC) + timedelta(days=days_on)
    return Pruner(database, WORKSPACE, as_of, age=timedelta())


async def ended_run(platform, run_id):
    await log_run(platform, run_id)
    close = "UPDATE streams SET closed = true WHERE stream = $1"
    await platform.database.execute(close, run_stream(WORKSPACE, run_id).key)


async def prune(database):
    return await pruner(database).remove(await pruner(database).ended(""), origin())


async def in_line_for_the_log(database, *calls):
    """Each gets as far as the log's lock, and then they take it in this order."""
    waiting = (
        "SELECT count(*) = $1 FROM pg_locks WHERE NOT granted AND locktype = 'advisory' AND"
        " database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )
    tasks = []
    async with database.acquire() as connection:
        await connection.execute("SELECT pg_advisory_lock($1)", LOG_LOCK)
        for call in calls:
            tasks.append(asyncio.create_task(call))
            await eventually(lambda: connection.fetchval(waiting, len(tasks)))
        await connection.execute("SELECT pg_advisory_unlock($1)", LOG_LOCK)
    return await asyncio.gather(*tasks)


async def test_no_position_is_used_twice_when_the_newest_events_go(platform, database):
    await ended_run(platform, "only")

    assert await prune(database) == 7
    assert await platform.log.append(appending(A, Noted())) == 8
    assert await column(database, "SELECT position FROM events ORDER BY 1") == [7, 8]
    assert await pruner(database).ended("") == []


async def test_a_cached_state_and_a_cold_one_both_refuse_a_pruned_stream(platform, other, database):
    stream = Stream("run", "r", WORKSPACE)
    cached, cold = (runtime_on(one, TalliesAsRuns()) for one in (platform, other))
    await record(cached, stream, Needed(closed=True))
    await prune(database)

    for runtime in (cached, cold):
        for use in (add, total):
            with pytest.raises(Pruned, match="run r was removed"):
                await use(runtime, stream)


@pytest.mark.parametrize("resume_is_first", [True, False])
async def test_of_a_resume_and_a_prune_the_first_wins_whole(platform, database, resume_is_first):
    await ended_run(platform, "r")
    resumed = RunResumed(reopened=(), env_source="spawner")
    calls = [platform.log.append(appending(run_stream(WORKSPACE, "r"), resumed, at=6))]
    calls.insert(resume_is_first, prune(database))

    outcomes = await in_line_for_the_log(database, *calls)

    versions = await column(database, "SELECT version FROM events ORDER BY 1")
    expected = ([7, None], [*range(1, 8)]) if resume_is_first else ([7, "conflict"], [7])
    assert (outcomes, versions) == expected


async def test_the_read_models_and_a_replay_agree_before_and_after_the_tombstone_is_read(
    platform, database
):
    follow = Subscription(database, ReadModels()).catch_up
    await ended_run(platform, "first")
    await log_run(platform, "kept")
    await follow()
    await prune(database)
    await log_run(platform, "unread")

    report = await replay(database, check=True)
    assert (report.events, report.differences) == (6, ())
    await follow()
    assert (await replay(database, check=True)).differences == ()
    assert await database.fetchval("SELECT sum(nano_usd) FROM hourly_costs") == 5e8

    await database.execute("UPDATE streams SET closed = true")
    await prune(database)
    await follow()
    assert await column(database, "SELECT hour FROM hourly_costs") == []
    assert (await replay(database, check=True)).differences == ()


@pytest.fixture
async def blob(platform):
    await platform.blobs.put(WORKSPACE, [content := Content.blob_of(b"some bytes")])
    return content


async def test_an_unnamed_blob_is_swept_only_after_a_day(blob, database):
    assert await pruner(database, days_on=0.99).sweep() == (0, 0)
    assert await pruner(database, days_on=1.01).sweep() == (1, 10)
    assert await column(database, "SELECT number FROM blob_chunks") == []


async def test_a_blob_that_is_put_again_once_it_was_chosen_stays(blob, platform, database):
    await database.execute("UPDATE blobs SET put_at = now() - interval '2 days'")
    await platform.blobs.put(WORKSPACE, [blob])

    assert await pruner(database).sweep_among([blob.blob], unnamed_until=0) == (0, 0)


@pytest.mark.parametrize("append_is_first", [True, False])
async def test_no_event_ever_names_a_swept_blob(blob, platform, other, database, append_is_first):
    named = Content(blob=blob.blob)
    calls = [platform.log.append(appending(A, Noted(content=named)))]
    calls.insert(append_is_first, pruner(database, days_on=2).sweep())

    outcomes = await in_line_for_the_log(database, *calls)

    if append_is_first:
        assert outcomes == [1, (0, 0)]
        assert await other.blobs.read(WORKSPACE, named) == blob.data
    else:
        assert outcomes == [(1, 10), "blob_missing"]
        with pytest.raises(BlobMissing):
            await other.blobs.touch(WORKSPACE, {blob.blob})


@pytest.mark.parametrize("content_of", [Content.of, Content.blob_of])
async def test_what_only_a_forks_keepsake_names_stays(blob, platform, database, content_of):
    ending = StepEnded(step="a", status="succeeded", artifact=blob)
    keepsake = content_of(KeptSteps(endings={"a": ending}).encode())
    await platform.blobs.put(WORKSPACE, [keepsake])
    started = RunStarted.model_construct(fork=Fork.model_construct(keepsake=keepsake))
    await insert_event(database, run_stream(WORKSPACE, "fork"), 1, started.type, started.encode())

    assert await pruner(database, days_on=2).sweep() == (0, 0)
