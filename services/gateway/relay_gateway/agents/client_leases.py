"""Ending the leases of programs that have died, and so the agents that end with them."""

import socket
from typing import NoReturn

from relay_platform.outages import run_every
from relay_platform.postgres.leases import LeaseGracePeriod, LeaseStore
from relay_proto.agents.values import client_lease_holder


class ClientLeases:
    def __init__(self, leases: LeaseStore, port: int) -> None:
        self._leases, self._gateway = leases, f"gateway {socket.gethostname()}:{port}"
        self._vigil = LeaseGracePeriod(leases.seconds)
        self._is_reachable = True

    async def renew(self, keeper_id: str) -> float:
        await self._leases.keep(client_lease_holder(keeper_id), self._gateway)
        return self._leases.seconds

    async def end(self, keeper_id: str) -> None:
        await self._leases.end(client_lease_holder(keeper_id))

    async def run(self) -> NoReturn:
        await run_every(self._leases.seconds / 6, self._expire, "ending keepers' leases")

    async def stand_down(self) -> None:
        """A gateway that drains turns renewals away, and must not end a lease for want of one."""
        self._is_reachable = False

    async def _expire(self) -> None:
        now = await self._leases.now()
        if self._is_reachable and self._vigil.keep(now.timestamp()):
            await self._leases.expire_client_leases(self._gateway, as_of=now)
