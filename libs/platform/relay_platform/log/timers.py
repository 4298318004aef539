"""The one timer: a decider names a time, the append stores it, and this sends `Wake` then."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from relay_platform.log.runtime import Runtime
from relay_platform.logging import logger
from relay_platform.outages import OUTAGE_ERRORS, run_every
from relay_platform.postgres.database import Database
from relay_platform.tasks import wait_for_signal
from relay_proto.decider import Wake
from relay_proto.streams import Origin, Stream, new_id

POLL = timedelta(seconds=2)
"""For the times that other processes have stored. It is told of those that this one does."""
GATHER_SECONDS = 0.05
BATCH = 200
_AFTER_A_FAULT = timedelta(seconds=30)


class Timers:
    """Replicas may both wake a stream. The second then finds nothing to do."""

    def __init__(self, database: Database, runtime: Runtime, *categories: str) -> None:
        self._database, self._runtime, self._categories = database, runtime, categories
        self._look_at, self._sooner = datetime.now(UTC), asyncio.Event()

    async def run(self) -> NoReturn:
        self._runtime.alarms.append(self._hear)
        await run_every(GATHER_SECONDS, self._sleep_and_wake, "waking streams")

    async def wake_due(self) -> None:
        now = datetime.now(UTC)
        self._look_at = now + POLL
        near = await self._database.fetch(
            "SELECT stream, wake_at FROM streams WHERE wake_at <= $1"
            " AND split_part(stream, '/', 1) = ANY($2) ORDER BY wake_at LIMIT $3",
            *(self._look_at, self._categories, BATCH),
        )
        due = [Stream.of(stream) for stream, wake_at in near if wake_at <= now]
        later = (wake_at for _, wake_at in near[len(due) :])
        self._look_at = min(self._look_at, next(later, now if len(due) == BATCH else now + POLL))
        await asyncio.gather(*map(self._wake, due))

    def _hear(self, stream: Stream, wake_at: datetime) -> None:
        if wake_at < self._look_at and stream.category in self._categories:
            self._look_at = wake_at
            self._sooner.set()

    async def _sleep_and_wake(self) -> None:
        # A clock that is set back must not put the next look off.
        while timedelta() < (left := self._look_at - datetime.now(UTC)) <= POLL:
            await wait_for_signal(self._sooner, left.total_seconds())
        await self.wake_due()

    async def _wake(self, stream: Stream) -> None:
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="timer")
        try:
            await self._runtime.execute(origin, Wake(), stream)
        except OUTAGE_ERRORS:
            raise
        except Exception:
            logger.exception("a stream could not be woken", stream=stream.key)
            put_off = "UPDATE streams SET wake_at = $2 WHERE stream = $1 AND wake_at IS NOT NULL"
            await self._database.execute(put_off, stream.key, datetime.now(UTC) + _AFTER_A_FAULT)
