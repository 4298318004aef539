"""Subscribers follow the log from a position that they keep in Postgres."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from hashlib import sha256
from typing import NoReturn

from relay_platform.database import Connection, Database
from relay_platform.eventlog import read_after
from relay_platform.logs import log
from relay_platform.outages import OUTAGES, every
from relay_platform.tasks import until_set
from relay_proto.jsontext import clean
from relay_proto.messages import Recorded
from relay_proto.subjects import Committed

BATCH = 1000
POLL_SECONDS = 2
GATHER_SECONDS = 0.1
"""The pause after a batch, in which the next one gathers. Small batches cost far more an event."""
PULSE_SECONDS = 1
"""Well under the pool's `idle_in_transaction_session_timeout`."""


class Subscriber(ABC):
    name: str

    @abstractmethod
    async def handle(self, connection: Connection, events: Sequence[Recorded]) -> None:
        """Runs in the transaction that moves the position. After a crash, a batch comes again."""

    async def first_position(self, connection: Connection) -> int:
        return 0


class Reactor(Subscriber):
    """A subscriber with effects outside the database. What is past must never fire them."""

    @abstractmethod
    async def react(self, events: Sequence[Recorded]) -> None:
        """No other replica goes on meanwhile, so each effect needs a timeout of its own."""

    async def handle(self, connection: Connection, events: Sequence[Recorded]) -> None:
        reacting = asyncio.create_task(self.react([e for e in events if not e.imported]))
        try:
            # Postgres ends a silent transaction, and a slow batch would then fire again for ever.
            while not (await asyncio.wait([reacting], timeout=PULSE_SECONDS))[0]:
                await connection.execute("SELECT")
            reacting.result()
        finally:
            reacting.cancel()

    async def first_position(self, connection: Connection) -> int:
        return await connection.fetchval("SELECT max(position) FROM events") or 0

    def effect_id(self, event: Recorded, target: str) -> str:
        """The same each time that a batch comes again, so that the target can drop the repeat."""
        return sha256(f"{self.name}/{event.position}/{target}".encode()).hexdigest()[:32]


class Subscription:
    def __init__(self, database: Database, subscriber: Subscriber) -> None:
        self._database, self._subscriber = database, subscriber
        self._grown = asyncio.Event()

    def hear(self, committed: Committed) -> None:
        self._grown.set()

    async def run(self) -> NoReturn:
        async def follow() -> None:
            await self.catch_up()
            await until_set(self._grown, POLL_SECONDS)

        await every(GATHER_SECONDS, follow, f"following the log as {self._subscriber.name}")

    async def catch_up(self) -> None:
        while await self._take_batch() == BATCH:
            pass

    async def _take_batch(self) -> int:
        """The lock on its row gives each batch to one replica, in order."""
        name = self._subscriber.name
        async with self._database.acquire() as connection, connection.transaction():
            query = "SELECT position FROM subscribers WHERE name = $1 FOR UPDATE"
            if (position := await connection.fetchval(query, name)) is None:
                await connection.execute(
                    "INSERT INTO subscribers VALUES ($1, $2) ON CONFLICT DO NOTHING",
                    *(name, await self._subscriber.first_position(connection)),
                )
                position = await connection.fetchval(query, name)
            if events := await read_after(connection, position, BATCH):
                await handle_or_park(connection, self._subscriber, events)
                query = "UPDATE subscribers SET position = $2 WHERE name = $1"
                await connection.execute(query, name, events[-1].position)
            return len(events)


async def handle_or_park(
    connection: Connection, subscriber: Subscriber, events: Sequence[Recorded]
) -> None:
    """Halve a batch that fails until the bad event stands alone, and set that one aside."""
    try:
        async with connection.transaction():
            await subscriber.handle(connection, events)
    except OUTAGES:
        raise
    except Exception as error:
        if len(events) > 1:
            await handle_or_park(connection, subscriber, events[: len(events) // 2])
            await handle_or_park(connection, subscriber, events[len(events) // 2 :])
            return
        position = events[0].position
        log.exception("parked an event", subscriber=subscriber.name, position=position)
        await connection.execute(
            "INSERT INTO parked_events VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            *(subscriber.name, position, clean(repr(error))[:1000]),
        )
