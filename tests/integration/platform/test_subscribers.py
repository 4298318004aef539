"""Following the log from a position that is kept in Postgres."""

import asyncio

import asyncpg
import pytest

from relay_platform.bus import commits
from relay_platform.log import subscribers
from relay_platform.log.subscribers import BATCH, Reactor, Subscriber, Subscription
from relay_proto.errors import Unavailable
from tests.integration.platform.toys import A, B, add, column, eventually, insert_event


class Copier(Subscriber):
    """Copies positions to a table, which refuses an amount of 13."""

    name = "copier"

    async def handle(self, connection, events):
        rows = [(event.position, event.event().amount) for event in events]
        await connection.executemany("INSERT INTO copies (position, amount) VALUES ($1, $2)", rows)


class Bell(Reactor):
    name = "bell"

    def __init__(self):
        self.heard = []

    async def react(self, events):
        self.heard += [event.position for event in events]


@pytest.fixture
async def copies(database):
    await database.execute(
        "CREATE TABLE copies (n serial, position bigint, amount integer CHECK (amount <> 13))"
    )
    return lambda: column(database, "SELECT position FROM copies ORDER BY n")


async def test_a_subscriber_catches_up_and_goes_on_where_it_stopped(runtime, database, copies):
    await add(runtime, A, times=BATCH + 1)
    await Subscription(database, Copier()).catch_up()
    assert len(await copies()) == BATCH + 1

    await add(runtime, A)
    await Subscription(database, Copier()).catch_up()
    assert await copies() == list(range(1, BATCH + 3))


async def test_bad_events_are_parked_and_block_no_other(runtime, database, copies, logged):
    for amount in (1, 1, 13, 1):
        await add(runtime, A, amount)
    await insert_event(database, B, 1, "toy.added", b"not json \0")
    await add(runtime, A)

    await Subscription(database, Copier()).catch_up()

    assert await copies() == [1, 2, 4, 6]
    parked = dict(await database.fetch("SELECT position, error FROM parked_events"))
    assert parked.keys() == {3, 5}
    assert "CheckViolationError" in parked[3]
    assert [line["position"] for line in logged if line["event"] == "parked an event"] == [3, 5]


async def test_an_outage_parks_nothing_and_the_batch_comes_again(runtime, database, copies):
    class CutOff(Copier):
        async def handle(self, connection, events):
            await super().handle(connection, events)
            raise Unavailable("Gone.")

    await add(runtime, A, times=2)
    with pytest.raises(Unavailable):
        await Subscription(database, CutOff()).catch_up()
    await Subscription(database, Copier()).catch_up()

    assert await copies() == [1, 2]
    assert await column(database, "SELECT position FROM parked_events") == []


async def test_two_replicas_handle_each_event_once_in_order(
    runtime, platform, other, copies, monkeypatch
):
    monkeypatch.setattr(subscribers, "BATCH", 7)
    await add(runtime, A, times=200)

    await asyncio.gather(
        *(Subscription(p.database, Copier()).catch_up() for p in (platform, other))
    )

    assert await copies() == list(range(1, 201))


@pytest.mark.parametrize("hinted", [True, False], ids=["hint", "poll"])
async def test_a_hint_or_else_a_poll_brings_new_events(
    runtime, other, background, monkeypatch, hinted
):
    monkeypatch.setattr(subscribers, "POLL_SECONDS", 3600 if hinted else 0.05)
    subscription = Subscription(other.database, bell := Bell())
    await subscription.catch_up()
    if hinted:
        await commits.listen_to_digest(other.bus, subscription.on_commit)
        await other.bus.nats.flush()
    background(subscription.run())

    for position in (1, 2):
        await add(runtime, A)
        await eventually(lambda position=position: position in bell.heard)

    assert bell.heard == [1, 2]


async def test_a_new_reactor_starts_at_the_head_and_skips_what_is_imported(runtime, database):
    await add(runtime, A, times=2)
    subscription = Subscription(database, bell := Bell())
    await subscription.catch_up()

    await insert_event(database, B, 1, "toy.added", b"{}", imported=True)
    await add(runtime, A)
    await subscription.catch_up()

    assert bell.heard == [4]


async def test_a_slow_reactor_is_not_taken_for_a_frozen_one(runtime, url, database, monkeypatch):
    class Slow(Bell):
        async def react(self, events):
            await database.execute("SELECT pg_sleep(1.2)")
            await super().react(events)

    monkeypatch.setattr(subscribers, "KEEPALIVE_SECONDS", 0.05)
    settings = {"idle_in_transaction_session_timeout": "1s"}
    async with asyncpg.create_pool(url, min_size=0, server_settings=settings) as impatient:
        subscription = Subscription(impatient, slow := Slow())
        await subscription.catch_up()
        await add(runtime, A)
        await subscription.catch_up()
        await subscription.catch_up()

    assert slow.heard == [1]
