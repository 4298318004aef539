"""The one lease under which a spawner holds all its attempts and agents.

The spawner renews the lease in Postgres. If the lease expires, other services give its work up for
lost, and the spawner takes a new lease under a new holder's name.
"""

import asyncio
import time
from typing import NoReturn

from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage, run_every
from relay_platform.postgres.leases import LeaseStore
from relay_proto.runs.values import Claimant
from relay_proto.streams import new_id


class SpawnerLease:
    """Takes and renews a spawner's lease, and says whether it can be relied on."""

    def __init__(self, leases: LeaseStore, node: str, pool: str) -> None:
        self._leases = leases
        self._node = node
        self._pool = pool
        self._valid_until = 0.0
        self._renewing = asyncio.Lock()
        self.claimant = self._new_claimant()
        """Replaced when the lease is found to have ended. Claims under the old one are lost."""

    async def take(self) -> None:
        """Take the first lease of this process, and retry through any outage."""
        await retry_on_outage(
            lambda: self._leases.take(self.claimant.holder, self._node), "taking a lease"
        )
        await self.ensure_current()

    async def renew_forever(self) -> NoReturn:
        """Renew the lease three times in each of its periods."""
        await run_every(self._leases.seconds / 3, self._renew, "renewing the lease")

    @property
    def is_current(self) -> bool:
        """Whether the lease is known not to have expired."""
        return time.time() < self._valid_until

    async def ensure_current(self) -> None:
        """Return once `claimant` is known to hold a lease.

        That is at once, unless it may have lapsed.
        """
        while not self.is_current:
            await retry_on_outage(self._renew, "renewing the lease")

    async def end_earlier_leases(self) -> None:
        """Give up the leases of this spawner's earlier processes.

        The orchestrator then finds their attempts lost, without waiting for an expiry.
        """
        await retry_on_outage(
            lambda: self._leases.give_up(self._node, but=self.claimant.holder), "leasing"
        )

    async def end(self) -> None:
        """Give up every lease of this spawner."""
        await self._leases.give_up(self._node)

    async def _renew(self) -> None:
        """Renew the lease or, if it has ended, take a new one as a new claimant."""
        async with self._renewing:
            # Use the wall clock, since the monotonic one stands still while a machine sleeps.
            asked_at = time.time()
            if self.claimant.holder not in await self._leases.renew(self._node):
                logger.warning("the lease has ended", holder=self.claimant.holder)
                claimant = self._new_claimant()
                await self._leases.take(claimant.holder, self._node)
                self.claimant = claimant
            self._valid_until = asked_at + self._leases.seconds

    def _new_claimant(self) -> Claimant:
        return Claimant(node=self._node, holder=f"{self._node}.{new_id()}", pool=self._pool)
