"""The read models follow the log, and a replay makes them again."""

import asyncio
import json

import pytest

from relay_platform.log import subscribers
from relay_platform.log.subscribers import Subscription
from relay_platform.outages import run_every
from relay_projector.read_models import ReadModels
from relay_proto.errors import Unavailable
from relay_proto.stack import ReplayReport, TableDifference
from tests.integration.platform.runs import log_run, replay
from tests.integration.platform.toys import A, column, insert_event


@pytest.fixture
async def follow(platform, database):
    """Brings the read models up to date. They have one run already."""
    await log_run(platform, "first")
    subscription = Subscription(database, ReadModels())
    await subscription.catch_up()
    return subscription.catch_up


async def run_ids(database):
    return await column(database, "SELECT run_id FROM runs ORDER BY position")


async def parked(database):
    return list(map(tuple, await database.fetch("SELECT subscriber, position FROM parked_events")))


async def test_a_run_fills_every_table(follow, database):
    async def row(query):
        [only] = await database.fetch(query)
        return tuple(only)

    run = await row("SELECT workspace, flow, status, ended_at IS NOT NULL FROM runs")
    assert run == ("shop", "review", "succeeded", True)
    assert await row("SELECT step, status, attempts FROM steps") == ("lint", "succeeded", 1)
    assert await row("SELECT version, step FROM checkpoints") == (5, "lint")
    assert json.loads(*await row("SELECT spend FROM costs"))[0]["cost_usd"] == 0.25


async def test_the_size_of_a_batch_changes_no_row(follow, platform, database, monkeypatch):
    monkeypatch.setattr(subscribers, "BATCH", 1)
    await log_run(platform, "second")
    await follow()

    assert await replay(database, check=True) == ReplayReport(done=True, events=12)


async def test_the_events_of_other_domains_are_passed_over(follow, database):
    await insert_event(database, A, 1, "toy.unknown_here", b"{}")
    await follow()

    assert await parked(database) == []


async def test_a_check_finds_tampering_and_a_replay_undoes_it(follow, database):
    await database.execute("UPDATE runs SET status = 'failed'; DELETE FROM costs")
    await database.execute("INSERT INTO steps VALUES ('run/x/shop', 'stray')")
    found = {
        TableDifference(table="runs", missing=1, unexpected=1),
        TableDifference(table="steps", missing=0, unexpected=1),
        TableDifference(table="costs", missing=1, unexpected=0),
    }

    assert set((await replay(database, check=True)).differences) == found
    assert set((await replay(database)).differences) == found
    assert (await replay(database, check=True)).differences == ()


@pytest.mark.parametrize("damage", ["DROP TABLE runs", "ALTER TABLE runs DROP COLUMN status"])
async def test_a_broken_table_waits_for_a_replay(follow, platform, database, damage):
    await database.execute(damage)
    await log_run(platform, "second")
    with pytest.raises(Unavailable, match="relay replay"):
        await follow()

    report = await replay(database)
    await follow()

    assert report.differences == (TableDifference(table="runs", missing=1, unexpected=0),)
    assert await run_ids(database) == ["first", "second"]
    assert await parked(database) == []


async def test_a_check_misses_no_dropped_table_for_being_empty(database):
    await database.execute("DROP TABLE costs")

    assert [found.table for found in (await replay(database, check=True)).differences] == ["costs"]


async def test_a_replay_tries_parked_events_again(follow, platform, database):
    await database.execute("ALTER TABLE runs ADD CHECK (run_id <> 'curable')")
    await log_run(platform, "curable")
    await log_run(platform, "hopeless", flow="nul\0")
    await follow()
    both = [("read_models", 7), ("read_models", 13)]
    assert sorted(await parked(database)) == both

    await replay(database, check=True)
    assert sorted(await parked(database)) == both
    await replay(database)
    assert await parked(database) == [("read_models", 13)]
    assert "curable" in await run_ids(database)


async def test_a_replay_rewinds_no_reactor(follow, database):
    await database.execute("UPDATE subscribers SET position = 6 WHERE name <> 'read_models'")

    await replay(database)

    assert set(await column(database, "SELECT position FROM subscribers")) == {6}


async def test_replays_lose_nothing_while_events_keep_coming(
    follow, platform, other, database, background
):
    async def replay_often():
        return [await replay(other.database, check) for check in (False, True) * 3]

    background(run_every(0, follow, "following"))
    replays, logged = asyncio.create_task(replay_often()), ["first"]
    while not replays.done():
        logged.append(f"run-{len(logged)}")
        await log_run(platform, logged[-1])
    await follow()

    reports = replays.result()
    assert [report.differences for report in reports] == [()] * 6
    assert reports[0].events < reports[-1].events
    assert await run_ids(database) == logged
    assert (await replay(database, check=True)).differences == ()
