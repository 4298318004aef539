"""The one timer: a decider names a time, the append stores it, and this sends `Wake` then."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from relay_platform.database import Database
from relay_platform.logs import log
from relay_platform.outages import OUTAGES, every
from relay_platform.runtime import Runtime
from relay_proto.decider import Wake
from relay_proto.messages import Origin, Stream, new_id

POLL_SECONDS = 0.25
BATCH = 200
_AFTER_A_FAULT = timedelta(seconds=30)


class Timers:
    """Replicas may both wake a stream. The second then finds nothing to do."""

    def __init__(self, database: Database, runtime: Runtime, *categories: str) -> None:
        self._database, self._runtime, self._categories = database, runtime, categories

    async def run(self, seconds: float = POLL_SECONDS) -> NoReturn:
        await every(seconds, self.wake_due, "waking streams")

    async def wake_due(self) -> None:
        due = await self._database.fetch(
            "SELECT stream FROM streams WHERE wake_at <= $1"
            " AND split_part(stream, '/', 1) = ANY($2) ORDER BY wake_at LIMIT $3",
            *(datetime.now(UTC), self._categories, BATCH),
        )
        await asyncio.gather(*(self._wake(Stream.of(row["stream"])) for row in due))

    async def _wake(self, stream: Stream) -> None:
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="timer")
        try:
            await self._runtime.execute(origin, Wake(), stream)
        except OUTAGES:
            raise
        except Exception:
            log.exception("a stream could not be woken", stream=stream.key)
            put_off = "UPDATE streams SET wake_at = $2 WHERE stream = $1 AND wake_at IS NOT NULL"
            await self._database.execute(put_off, stream.key, datetime.now(UTC) + _AFTER_A_FAULT)
