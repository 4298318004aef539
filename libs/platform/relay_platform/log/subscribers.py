"""Subscribers follow the log from a position that they keep in Postgres."""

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

BATCH, SCANNED = 1000, 20_000
"""Events in one transaction, and positions that it looks at."""
POLL_SECONDS = 2
GATHER_SECONDS = 0.1
"""The pause after a batch, in which the next one gathers. Small batches cost far more an event."""
PULSE_SECONDS = 1
"""Well under the pool's `idle_in_transaction_session_timeout`."""
OUTSIDE_PAUSE_SECONDS, LONGEST_OUTSIDE_PAUSE_SECONDS = 0.5, 30.0

_POSITION = "SELECT position FROM subscribers WHERE name = $1"


class Subscriber(ABC):
    name: str
    condition = "true"
    """In SQL. It is given only the events that meet this, and passes over the rest."""

    @abstractmethod
    async def handle(self, connection: Connection, events: Sequence[RecordedEvent]) -> None:
        """Runs in the transaction that moves the position. After a crash, a batch comes again."""

    async def first_position(self, connection: Connection) -> int:
        return 0


class Reactor(Subscriber):
    """A subscriber with effects outside the database. What is past must never fire them."""

    @abstractmethod
    async def react(self, events: Sequence[RecordedEvent]) -> None:
        """No other replica goes on meanwhile, so each effect needs a timeout of its own."""

    async def remember(self, imported: Sequence[RecordedEvent]) -> None:
        """For a reactor that keeps a table of what may fire later. It must fire nothing now."""

    async def handle(self, connection: Connection, events: Sequence[RecordedEvent]) -> None:
        async def take() -> None:
            await self.remember([event for event in events if event.imported])
            await self.react([event for event in events if not event.imported])

        reacting = asyncio.create_task(take())
        try:
            # Postgres ends a silent transaction, and a slow batch would then fire again for ever.
            while not (await asyncio.wait([reacting], timeout=PULSE_SECONDS))[0]:
                await connection.execute("SELECT")
            reacting.result()
        finally:
            reacting.cancel()

    async def first_position(self, connection: Connection) -> int:
        return await connection.fetchval("SELECT max(position) FROM events") or 0

    def effect_id(self, event: RecordedEvent, target: str) -> str:
        """The same each time that a batch comes again, so that the target can drop the repeat."""
        return sha256(f"{self.name}/{event.position}/{target}".encode()).hexdigest()[:32]


class Subscription:
    def __init__(self, database: Database, subscriber: Subscriber) -> None:
        self._database, self._subscriber = database, subscriber
        self._grown = asyncio.Event()

    def on_commit(self, committed: CommitHint) -> None:
        self._grown.set()

    async def run(self) -> NoReturn:
        async def follow() -> None:
            await self.catch_up()
            while not (await wait_for_signal(self._grown, POLL_SECONDS) or await self._is_behind()):
                pass

        await run_every(GATHER_SECONDS, follow, f"following the log as {self._subscriber.name}")

    async def catch_up(self) -> None:
        while await self._take_batch():
            pass

    async def _is_behind(self) -> bool:
        """An idle subscriber takes no lock, which would cost a write and a sync."""
        query = f"SELECT ({_POSITION}) < (SELECT max(position) FROM events)"
        return bool(await self._database.fetchval(query, self._subscriber.name))

    async def _take_batch(self) -> bool:
        """Whether more may follow."""
        name = self._subscriber.name
        async with self._database.acquire() as connection, connection.transaction():
            while (position := await self._locked_position(connection)) is None:
                await self._enrol(connection)
            head = await connection.fetchval("SELECT coalesce(max(position), 0) FROM events")
            if (end := min(head, position + SCANNED)) <= position:
                return False
            wanted = self._subscriber.condition
            if events := await read_between(connection, position, end, BATCH, wanted):
                await handle_or_park(connection, self._subscriber, events)
            end = events[-1].position if len(events) == BATCH else end
            query = "UPDATE subscribers SET position = $2 WHERE name = $1"
            await connection.execute(query, name, end)
            return bool(end < head)

    async def _locked_position(self, connection: Connection) -> int | None:
        """The lock gives each batch to one replica, in order."""
        query = f"{_POSITION} FOR UPDATE"
        position: int | None = await connection.fetchval(query, self._subscriber.name)
        return position

    async def _enrol(self, connection: Connection) -> None:
        await connection.execute(
            "INSERT INTO subscribers VALUES ($1, $2) ON CONFLICT DO NOTHING",
            *(self._subscriber.name, await self._subscriber.first_position(connection)),
        )


class ExternalSubscription(Subscription):
    """For a reactor that waits on a server of someone else's. Give it a pool of its own."""

    async def enrol(self) -> None:
        """Fix a new reactor's position now, so that it misses nothing which follows."""
        async with self._database.acquire() as connection:
            await self._enrol(connection)

    async def run(self) -> NoReturn:
        pause = OUTSIDE_PAUSE_SECONDS
        while True:
            try:
                await self.catch_up()
                pause = OUTSIDE_PAUSE_SECONDS
            except Exception as error:
                pause = min(2 * pause, LONGEST_OUTSIDE_PAUSE_SECONDS)
                name = self._subscriber.name
                logger.warning(
                    "a batch must wait", subscriber=name, seconds=pause, error=repr(error)
                )
            await asyncio.sleep(pause)

    async def _locked_position(self, connection: Connection) -> int | None:
        """A row's lock, held through a long wait, would keep Postgres from vacuuming any table."""
        name = self._subscriber.name
        await connection.execute("SELECT pg_advisory_xact_lock(0, hashtext($1))", name)
        position: int | None = await connection.fetchval(_POSITION, name)
        return position


async def unsubscribe(database: Database, name: str) -> None:
    """Should the reactor come back, it starts at the head."""
    await database.execute("DELETE FROM subscribers WHERE name = $1", name)


async def handle_or_park(
    connection: Connection, subscriber: Subscriber, events: Sequence[RecordedEvent]
) -> None:
    """Halve a batch that fails until the bad event stands alone, and set that one aside."""
    try:
        async with connection.transaction():
            await subscriber.handle(connection, events)
    except OUTAGE_ERRORS:
        raise
    except Exception as error:
        if len(events) > 1:
            await handle_or_park(connection, subscriber, events[: len(events) // 2])
            await handle_or_park(connection, subscriber, events[len(events) // 2 :])
            return
        position, trace = events[0].position, events[0].traceparent
        logger.exception(
            "parked an event", subscriber=subscriber.name, position=position, traceparent=trace
        )
        await connection.execute(
            "INSERT INTO parked_events VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            *(subscriber.name, position, clean(repr(error))[:1000]),
        )
