"""Expires the leases of spawners that have gone, and marks their attempts as lost.

The run's rules then queue those steps again.
"""

import asyncio
from typing import NoReturn

from prometheus_client import Counter

from relay_platform.bus.client import Bus
from relay_platform.log.runtime import Runtime
from relay_platform.logging import logger
from relay_platform.outages import OUTAGE_ERRORS, run_every
from relay_platform.postgres.leases import LeaseGracePeriod, LeaseStore
from relay_proto.runs.commands import LoseAttempts
from relay_proto.runs.values import RUN
from relay_proto.streams import Origin, Stream, new_id

LEASES_LOST = Counter("relay_leases_lost", "Leases of spawners that have expired.")


class Rescuer:
    """The loop that looks for expired leases, and for runs with attempts under them."""

    def __init__(self, leases: LeaseStore, bus: Bus, runtime: Runtime) -> None:
        self._leases = leases
        self._bus = bus
        self._runtime = runtime
        self._grace_period = LeaseGracePeriod(leases.seconds)

    async def run(self) -> NoReturn:
        """Look for lost work six times in each lease period, for ever."""
        await run_every(self._leases.seconds / 6, self._rescue, "looking for lost work")

    async def _rescue(self) -> None:
        # Leases are judged as of this one reading, so a stall after it expires nothing.
        now = await self._leases.now()
        if self._bus.nats.is_connected and self._grace_period.note_contact(now.timestamp()):
            for holder in await self._leases.expire(as_of=now):
                LEASES_LOST.inc()
                logger.warning("a lease expired", holder=holder)
        orphaned = await self._leases.orphaned(RUN)
        await asyncio.gather(*(self._lose(Stream.of(key), gone) for key, gone in orphaned.items()))

    async def _lose(self, stream: Stream, holders: frozenset[str]) -> None:
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="orchestrator")
        command = LoseAttempts(run_id=stream.id, holders=holders)
        try:
            await self._runtime.execute(origin, command, stream)
        except OUTAGE_ERRORS:
            raise
        except Exception:
            # Raising would pause this loop and restart the grace period, so no lease would expire.
            logger.exception("lost work could not be rescued", stream=stream.key)
