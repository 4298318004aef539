"""The spawner's side of its lease."""

import asyncio
import time
from typing import NoReturn

from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage, run_every
from relay_platform.postgres.leases import LeaseStore
from relay_proto.runs.values import Claimant
from relay_proto.streams import new_id


class SpawnerLease:
    def __init__(self, leases: LeaseStore, node: str, pool: str) -> None:
        self._leases, self._node, self._pool = leases, node, pool
        self._good_until = 0.0
        self._renewing = asyncio.Lock()
        self.claimant = self._new_claimant()
        """Replaced when the lease is found to have ended. Claims under the old one are lost."""

    async def take(self) -> None:
        await retry_on_outage(
            lambda: self._leases.take(self.claimant.holder, self._node), "taking a lease"
        )
        await self.be_current()

    async def keep(self) -> NoReturn:
        await run_every(self._leases.seconds / 3, self._renew, "renewing the lease")

    @property
    def is_current(self) -> bool:
        return time.time() < self._good_until

    async def be_current(self) -> None:
        """Returns once `claimant` is known to hold a lease: at once, unless it may have lapsed."""
        while not self.is_current:
            await retry_on_outage(self._renew, "renewing the lease")

    async def end_earlier_lives(self) -> None:
        """The orchestrator then finds their attempts lost, without waiting for an expiry."""
        await retry_on_outage(
            lambda: self._leases.give_up(self._node, but=self.claimant.holder), "leasing"
        )

    async def end(self) -> None:
        await self._leases.give_up(self._node)

    async def _renew(self) -> None:
        async with self._renewing:
            # The wall clock, since the monotonic one stands still while a machine sleeps.
            asked_at = time.time()
            if self.claimant.holder not in await self._leases.renew(self._node):
                logger.warning("the lease has ended", holder=self.claimant.holder)
                claimant = self._new_claimant()
                await self._leases.take(claimant.holder, self._node)
                self.claimant = claimant
            self._good_until = asked_at + self._leases.seconds

    def _new_claimant(self) -> Claimant:
        return Claimant(node=self._node, holder=f"{self._node}.{new_id()}", pool=self._pool)
