"""Subscribers, which follow the log from a position that they keep in Postgres.

A `Subscriber` says what to do with events, and a `Subscription` feeds it in batches. The position
moves in the same transaction as the subscriber's writes, so each event counts once.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from hashlib import sha256
from typing import NoReturn

from relay_platform.log.event_log import read_between
from relay_platform.logging import logger
from relay_platform.outages import OUTAGE_ERRORS, run_every
from relay_platform.postgres.database import Connection, Database
from relay_platform.tasks import wait_for_signal
from relay_proto.jsontext import clean
from relay_proto.streams import RecordedEvent
from relay_proto.subjects import CommitHint

BATCH = 1000
"""The most events in one transaction."""
SCANNED = 20_000
"""The most positions that one transaction looks at."""
POLL_SECONDS = 2
GATHER_SECONDS = 0.1
"""The pause after a batch, in which the next one gathers. Small batches cost far more per event."""
KEEPALIVE_SECONDS = 1
"""How often a slow reactor's transaction is kept alive.

It is well under the pool's `idle_in_transaction_session_timeout`.
"""
EXTERNAL_PAUSE_SECONDS = 0.5
LONGEST_EXTERNAL_PAUSE_SECONDS = 30.0

_POSITION = "SELECT position FROM subscribers WHERE name = $1"


class Subscriber(ABC):
    """Handles the log's events in order. Its position is stored under its `name`."""

    name: str
    condition = "true"
    """An SQL condition. The subscriber is given only the events that meet it."""

    @abstractmethod
    async def handle(self, connection: Connection, events: Sequence[RecordedEvent]) -> None:
        """Handle a batch, in the transaction that moves the position.

        After a crash, the same batch comes again.
        """

    async def first_position(self, connection: Connection) -> int:
        """Return the position after which a new subscriber starts: by default, the log's start."""
        return 0


class Reactor(Subscriber):
    """A subscriber with effects outside the database.

    Past events must never cause an effect. So a new reactor starts at the head of the log, and
    imported events go to `remember` instead of `react`.
    """

    @abstractmethod
    async def react(self, events: Sequence[RecordedEvent]) -> None:
        """Cause the effects of new events.

        No other replica goes on meanwhile, so each effect needs a timeout of its own.
        """

    async def remember(self, imported: Sequence[RecordedEvent]) -> None:
        """Note imported events, in a reactor that keeps a table of what may fire later.

        This must cause no effect now.
        """

    async def handle(self, connection: Connection, events: Sequence[RecordedEvent]) -> None:
        """Remember the imported events, and react to the others."""

        async def remember_and_react() -> None:
            await self.remember([event for event in events if event.imported])
            await self.react([event for event in events if not event.imported])

        reacting = asyncio.create_task(remember_and_react())
        try:
            # Postgres ends a silent transaction, and a slow batch would then fire again for ever.
            while True:
                done, _ = await asyncio.wait([reacting], timeout=KEEPALIVE_SECONDS)
                if done:
                    break
                await connection.execute("SELECT")
            reacting.result()
        finally:
            reacting.cancel()

    async def first_position(self, connection: Connection) -> int:
        """Start at the head of the log."""
        return await connection.fetchval("SELECT max(position) FROM events") or 0

    def effect_id(self, event: RecordedEvent, target: str) -> str:
        """Return an id for an event's effect on a target.

        The id is the same each time that a batch comes again, so the target can drop the repeat.
        """
        return sha256(f"{self.name}/{event.position}/{target}".encode()).hexdigest()[:32]


class Subscription:
    """Feeds the log to one subscriber. Any number of replicas may run the same subscription."""

    def __init__(self, database: Database, subscriber: Subscriber) -> None:
        self._database = database
        self._subscriber = subscriber
        self._log_grew = asyncio.Event()

    def on_commit(self, hint: CommitHint) -> None:
        """Wake the subscription, since the log has grown."""
        self._log_grew.set()

    async def run(self) -> NoReturn:
        """Follow the log for as long as the service runs."""

        async def follow() -> None:
            await self.catch_up()
            await self._wait_for_new_events()

        await run_every(GATHER_SECONDS, follow, f"following the log as {self._subscriber.name}")

    async def catch_up(self) -> None:
        """Handle batches until the subscriber is at the head of the log."""
        while await self._handle_next_batch():
            pass

    async def _wait_for_new_events(self) -> None:
        while not await wait_for_signal(self._log_grew, POLL_SECONDS):
            if await self._is_behind():
                return

    async def _is_behind(self) -> bool:
        """Check for new events without a lock, which would cost a write and a sync."""
        query = f"SELECT ({_POSITION}) < (SELECT max(position) FROM events)"
        return bool(await self._database.fetchval(query, self._subscriber.name))

    async def _handle_next_batch(self) -> bool:
        """Handle one batch and move the position. Return whether more events may follow."""
        name = self._subscriber.name
        async with self._database.acquire() as connection, connection.transaction():
            while (position := await self._locked_position(connection)) is None:
                await self._enrol(connection)
            head = await connection.fetchval("SELECT coalesce(max(position), 0) FROM events")
            end = min(head, position + SCANNED)
            if end <= position:
                return False
            condition = self._subscriber.condition
            if events := await read_between(connection, position, end, BATCH, condition):
                await handle_or_park(connection, self._subscriber, events)
            if len(events) == BATCH:
                end = events[-1].position
            query = "UPDATE subscribers SET position = $2 WHERE name = $1"
            await connection.execute(query, name, end)
            return bool(end < head)

    async def _locked_position(self, connection: Connection) -> int | None:
        """Lock and return the position. The lock gives each batch to one replica, in order."""
        query = f"{_POSITION} FOR UPDATE"
        position: int | None = await connection.fetchval(query, self._subscriber.name)
        return position

    async def _enrol(self, connection: Connection) -> None:
        await connection.execute(
            "INSERT INTO subscribers VALUES ($1, $2) ON CONFLICT DO NOTHING",
            self._subscriber.name,
            await self._subscriber.first_position(connection),
        )


class ExternalSubscription(Subscription):
    """A subscription for a reactor that waits on someone else's server.

    It backs off after any error. Give it a pool of its own, since it may hold a connection for
    long.
    """

    async def enrol(self) -> None:
        """Store a new reactor's position now, so that it misses no event which follows."""
        async with self._database.acquire() as connection:
            await self._enrol(connection)

    async def run(self) -> NoReturn:
        """Poll the log for as long as the service runs, with a longer pause after each error."""
        pause = EXTERNAL_PAUSE_SECONDS
        while True:
            try:
                await self.catch_up()
                pause = EXTERNAL_PAUSE_SECONDS
            except Exception as error:
                pause = min(2 * pause, LONGEST_EXTERNAL_PAUSE_SECONDS)
                name = self._subscriber.name
                logger.warning(
                    "a batch must wait", subscriber=name, seconds=pause, error=repr(error)
                )
            await asyncio.sleep(pause)

    async def _locked_position(self, connection: Connection) -> int | None:
        """Take an advisory lock, and return the position.

        A row lock, held through a long wait, would keep Postgres from vacuuming any table.
        """
        name = self._subscriber.name
        await connection.execute("SELECT pg_advisory_xact_lock(0, hashtext($1))", name)
        position: int | None = await connection.fetchval(_POSITION, name)
        return position


async def unsubscribe(database: Database, name: str) -> None:
    """Forget a subscriber's position. A reactor that comes back starts at the head of the log."""
    await database.execute("DELETE FROM subscribers WHERE name = $1", name)


async def handle_or_park(
    connection: Connection, subscriber: Subscriber, events: Sequence[RecordedEvent]
) -> None:
    """Hand events to a subscriber, and park any event that it cannot handle.

    A batch that fails is halved until the bad event stands alone. That event is noted in
    `parked_events`, so that it does not hold up the rest.
    """
    try:
        async with connection.transaction():
            await subscriber.handle(connection, events)
    except OUTAGE_ERRORS:
        raise
    except Exception as error:
        if len(events) > 1:
            middle = len(events) // 2
            await handle_or_park(connection, subscriber, events[:middle])
            await handle_or_park(connection, subscriber, events[middle:])
            return
        position = events[0].position
        traceparent = events[0].traceparent
        logger.exception(
            "parked an event",
            subscriber=subscriber.name,
            position=position,
            traceparent=traceparent,
        )
        await connection.execute(
            "INSERT INTO parked_events VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            subscriber.name,
            position,
            clean(repr(error))[:1000],
        )
