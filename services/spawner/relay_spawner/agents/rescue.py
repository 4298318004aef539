"""Finding the agents whose spawner, or whose keeper, has gone."""

import asyncio

from relay_domain.agents.commands import EndLife
from relay_host.terminal.screen import Screen
from relay_platform.postgres.leases import Leases
from relay_proto.agents.values import AGENT, TerminalSize
from relay_proto.jsontext import clean
from relay_proto.streams import Stream
from relay_spawner.agents.host import Host
from relay_spawner.agents.launcher import Launches
from relay_spawner.agents.store import Ledger

LAST_BYTES = 16 * 1024


class Rescue:
    def __init__(self, leases: Leases, ledger: Ledger, host: Host, launches: Launches) -> None:
        self._leases, self._ledger, self._host, self._launches = leases, ledger, host, launches

    async def look(self) -> None:
        await self._host.keep_under_new_lease()
        orphaned = await self._leases.orphaned(AGENT)
        await asyncio.gather(*(self._mend(Stream.of(key), gone) for key, gone in orphaned.items()))

    async def _mend(self, stream: Stream, gone: frozenset[str]) -> None:
        agent = await self._ledger.agent(stream)
        if agent.spawned.keeper in gone:
            await self._ledger.release(stream, "The program that spawned it has ended.")
        if agent.holder in gone and not self._host.hosts(stream, agent.life):
            # Its spawner may only be frozen, and a frozen spawner's children run on.
            await self._launches.evict(stream, agent.life)
            screen = Screen(TerminalSize())
            screen.feed((await self._ledger.outputs.read(stream.key))[-LAST_BYTES:])
            lost = EndLife(
                agent_id=stream.id,
                life=agent.life,
                lost_with=agent.holder,
                reason="Its spawner died, and its process with it.",
                screen=clean(screen.text()),
            )
            await self._ledger.end_life(stream, lost)
