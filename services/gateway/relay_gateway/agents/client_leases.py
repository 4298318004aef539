"""Client leases, by which a program makes its agents end when it dies.

The program renews its lease through the gateway, and spawners release the agents of a lease that
has ended. The HTTP API and the stored events call a client lease a `keeper`.
"""

import socket
from typing import NoReturn

from relay_platform.outages import run_every
from relay_platform.postgres.leases import LeaseGracePeriod, LeaseStore
from relay_proto.agents.values import client_lease_holder

CHECKS_PER_LEASE = 6


class ClientLeases:
    """Renews and ends client leases, and expires those that were last renewed at this gateway."""

    def __init__(self, leases: LeaseStore, port: int) -> None:
        self._leases = leases
        self._gateway_name = f"gateway {socket.gethostname()}:{port}"
        self._grace_period = LeaseGracePeriod(leases.seconds)
        self._is_draining = False

    async def renew(self, lease_id: str) -> float:
        """Take or renew a lease, and return the seconds for which it lasts."""
        await self._leases.renew_client_lease(client_lease_holder(lease_id), self._gateway_name)
        return self._leases.seconds

    async def end(self, lease_id: str) -> None:
        """End a lease at once."""
        await self._leases.end(client_lease_holder(lease_id))

    async def run(self) -> NoReturn:
        """Expire the leases that are not renewed, for as long as the gateway runs."""
        await run_every(
            self._leases.seconds / CHECKS_PER_LEASE, self._expire, "ending client leases"
        )

    async def stop_expiring(self) -> None:
        """Stop expiring leases, because a gateway that drains turns their renewals away."""
        self._is_draining = True

    async def _expire(self) -> None:
        now = await self._leases.now()
        if not self._is_draining and self._grace_period.note_contact(now.timestamp()):
            await self._leases.expire_client_leases(self._gateway_name, as_of=now)
