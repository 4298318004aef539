"""The lease with which a program's agents end, if the program dies without releasing them."""

import asyncio
import threading

from relay.agents.callbacks import LOGGER
from relay.agents.client import AgentClient
from relay_proto.errors import RelayError
from relay_proto.streams import new_id

RENEWALS_PER_LEASE = 3
RETRY_SECONDS = 0.5


class Keeper:
    """It renews from a thread, so that an event loop that is blocked loses no agent."""

    def __init__(self, client: AgentClient) -> None:
        self._client, self._id = client, new_id()
        self._taking = asyncio.Lock()
        self._is_taken = False
        self._ended = threading.Event()

    async def take(self) -> str:
        async with self._taking:
            if not self._is_taken:
                lease = await self._client.keep(self._id)
                self._is_taken = True
                pause = lease.seconds / RENEWALS_PER_LEASE
                threading.Thread(
                    target=self._renew, args=[pause], name="relay-keeper", daemon=True
                ).start()
        return self._id

    def stop_renewing(self) -> None:
        self._ended.set()

    async def end(self) -> None:
        """This also releases an agent whose spawn was cut off before its answer came."""
        self.stop_renewing()
        if self._is_taken:
            await self._client.stop_keeping(self._id)

    def _renew(self, pause: float) -> None:
        while not self._ended.wait(pause):
            try:
                pause = asyncio.run(self._client.keep(self._id)).seconds / RENEWALS_PER_LEASE
            except (OSError, RelayError) as error:
                LOGGER.debug("Cannot renew the lease of this program's agents: %s", error)
                pause = RETRY_SECONDS
