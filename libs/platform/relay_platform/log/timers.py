"""The one timer of all deciders.

A decider's `schedule` names a time, the append stores that time, and `Timers` sends the stream a
`Wake` command when the time has come.
"""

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
"""How often to look for times that other processes have stored. This one's come at once."""
GATHER_SECONDS = 0.05
BATCH = 200
_PAUSE_AFTER_FAILURE = timedelta(seconds=30)


class Timers:
    """Wakes the due streams of some categories.

    Two replicas may wake the same stream. The second then finds nothing to do.
    """

    def __init__(self, database: Database, runtime: Runtime, *categories: str) -> None:
        self._database = database
        self._runtime = runtime
        self._categories = categories
        self._next_poll = datetime.now(UTC)
        self._poll_sooner = asyncio.Event()

    async def run(self) -> NoReturn:
        """Wake streams for as long as the service runs."""
        self._runtime.wake_listeners.append(self._on_wake_time)
        await run_every(GATHER_SECONDS, self._sleep_and_wake, "waking streams")

    async def wake_due(self) -> None:
        """Wake a batch of the streams that are due, and work out when to poll next."""
        now = datetime.now(UTC)
        self._next_poll = now + POLL
        upcoming = await self._database.fetch(
            "SELECT stream, wake_at FROM streams WHERE wake_at <= $1"
            " AND split_part(stream, '/', 1) = ANY($2) ORDER BY wake_at LIMIT $3",
            self._next_poll,
            self._categories,
            BATCH,
        )
        due = [Stream.of(stream) for stream, wake_at in upcoming if wake_at <= now]
        if len(upcoming) > len(due):
            self._next_poll = min(self._next_poll, upcoming[len(due)]["wake_at"])
        elif len(due) == BATCH:  # More streams may be due.
            self._next_poll = min(self._next_poll, now)
        await asyncio.gather(*map(self._wake, due))

    def _on_wake_time(self, stream: Stream, wake_at: datetime) -> None:
        if wake_at < self._next_poll and stream.category in self._categories:
            self._next_poll = wake_at
            self._poll_sooner.set()

    async def _sleep_and_wake(self) -> None:
        # A clock that is set back must not postpone the next poll.
        while timedelta() < (remaining := self._next_poll - datetime.now(UTC)) <= POLL:
            await wait_for_signal(self._poll_sooner, remaining.total_seconds())
        await self.wake_due()

    async def _wake(self, stream: Stream) -> None:
        """Send `Wake` to a stream. If its decider fails, postpone the wake-up and go on."""
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="timer")
        try:
            await self._runtime.execute(origin, Wake(), stream)
        except OUTAGE_ERRORS:
            raise
        except Exception:
            logger.exception("a stream could not be woken", stream=stream.key)
            postpone = "UPDATE streams SET wake_at = $2 WHERE stream = $1 AND wake_at IS NOT NULL"
            await self._database.execute(
                postpone, stream.key, datetime.now(UTC) + _PAUSE_AFTER_FAILURE
            )
