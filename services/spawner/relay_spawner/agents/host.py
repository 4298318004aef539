"""The agents whose processes are on this spawner."""

import asyncio

from relay_domain.agents.decide import EndIncarnation, ReportIncarnation
from relay_domain.agents.state import AgentState
from relay_harness.sessions.registry import session_type
from relay_host.terminal.screen import Screen
from relay_platform.log.event_log import EventLog
from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage
from relay_platform.postgres.leases import LeaseStore
from relay_platform.postgres.vault import Vault
from relay_proto.agents.events import AgentLeaseReplaced
from relay_proto.agents.values import AGENT, AgentEnvironment, TerminalSize
from relay_proto.errors import AgentEnded, RelayError
from relay_proto.jsontext import clean
from relay_proto.messages.values import mailbox_stream
from relay_proto.streams import Stream
from relay_proto.subjects import CommitHint
from relay_spawner.agents.incarnation import GIVEN_UP, Incarnation
from relay_spawner.agents.launcher import AgentLauncher
from relay_spawner.agents.store import AgentStore
from relay_spawner.lease import SpawnerLease

STOPPING = "Its spawner was stopped."
POLL_SECONDS = 0.05


class AgentHost:
    def __init__(
        self,
        ledger: AgentStore,
        launches: AgentLauncher,
        lease: SpawnerLease,
        vault: Vault,
        events: EventLog,
    ) -> None:
        self._ledger, self._launches, self._lease = ledger, launches, lease
        self._vault, self._events = vault, events
        self._hosting: dict[tuple[Stream, int], asyncio.Task[None]] = {}
        self._lives: dict[str, Incarnation] = {}
        """By the key of the agent's mailbox."""
        self._holds_mail = self.closing = False

    def life_of(self, stream: Stream) -> Incarnation | None:
        return self._lives.get(_mailbox_key(stream))

    def hosts(self, stream: Stream, life: int) -> bool:
        return (stream, life) in self._hosting

    def start_if_ours(self, stream: Stream, agent: AgentState) -> None:
        """Safe to call again, so that a commit whose answer was lost still gets its process."""
        key = (stream, agent.life)
        if agent.holder == self._lease.claimant.holder and key not in self._hosting:
            self._hosting[key] = self._ledger.tasks.start(self._host(stream, agent.life))
            self._hosting[key].add_done_callback(lambda _: self._hosting.pop(key))

    def on_commit(self, committed: CommitHint) -> None:
        self._hear(committed.versions)

    async def look_for_mail(self) -> None:
        """The hint that a mailbox has grown may be lost."""
        if self._lives:
            self._hear(await self._events.versions_of(list(self._lives)))

    async def save_output(self) -> None:
        for life in [life for life in self._lives.values() if not life.tape.is_saved]:
            await life.tape.save()

    async def keep_under_new_lease(self) -> None:
        """Unless another spawner has given them up for lost meanwhile, which ends them."""
        holder = self._lease.claimant.holder
        for life in [life for life in self._lives.values() if life.holder != holder]:
            life.holder = holder
            kept = ReportIncarnation(
                agent_id=life.stream.id,
                life=life.number,
                facts=(AgentLeaseReplaced(holder=holder),),
            )
            try:
                await self._ledger.record(kept, life.stream)
            except AgentEnded:
                life.stop(GIVEN_UP)

    def hold_mail(self) -> None:
        """It stays queued, for each agent's next life."""
        self._holds_mail = True
        for life in self._lives.values():
            life.hold_mail()

    async def finish_turns(self) -> None:
        """Those that are idle live on meanwhile, since an agent's children end with it."""
        while len(self._hosting) > len(self._lives) or any(
            life.is_at_work for life in self._lives.values()
        ):
            await asyncio.sleep(POLL_SECONDS)

    async def close(self, grace: float) -> bool:
        """End every agent. True if the log then has all their ends."""
        self.closing = True
        for life in self._lives.values():
            life.stop(STOPPING)
        if self._hosting:
            await asyncio.wait(self._hosting.values(), timeout=grace)
        return not self._hosting

    def _hear(self, versions: dict[str, int]) -> None:
        for key in versions.keys() & self._lives.keys():
            self._lives[key].courier.on_commit(versions[key])

    async def _host(self, stream: Stream, number: int) -> None:
        agent = await self._ledger.agent(stream)
        if agent.life != number or not agent.holder:
            return
        try:
            life = await self._prepare(stream, agent)
        except Exception as error:
            if not isinstance(error, RelayError | OSError):
                logger.exception("an agent could not be prepared", agent=stream.key)
            ending = EndIncarnation(
                agent_id=stream.id, life=number, reason=f"It cannot start: {error}"
            )
        else:
            ending = await self._live(life, agent.releasing or (STOPPING if self.closing else None))
        await self._ledger.end_life(stream, ending)

    async def _prepare(self, stream: Stream, agent: AgentState) -> Incarnation:
        sealed = await retry_on_outage(
            lambda: self._vault.open(stream.key), "reading an environment"
        )
        around = AgentEnvironment.model_validate_json(sealed or "{}")
        token = self._vault.credential(AGENT, stream, agent.spawned.nonce)
        vendor, launch = self._launches.prepare(stream, agent, around, token)
        start = await retry_on_outage(
            lambda: self._ledger.outputs.length(stream.key), "reading output"
        )
        # A vendor's first session imports its libraries, which would stall the other agents.
        kind = await asyncio.to_thread(session_type, vendor, agent.spawned.spec.runtime or "pty")
        return Incarnation(stream, agent, self._ledger, kind, launch, start)

    async def _live(self, life: Incarnation, stop_for: str | None) -> EndIncarnation:
        mailbox = _mailbox_key(life.stream)
        if earlier := self._lives.get(mailbox):
            earlier.stop(GIVEN_UP)
        self._lives[mailbox] = life
        try:
            if self._holds_mail:
                life.hold_mail()
            if stop_for:
                life.stop(stop_for)
            # Mail may have come before this life listened.
            self._hear(
                await retry_on_outage(lambda: self._events.versions_of([mailbox]), "reading mail")
            )
            return await life.run()
        finally:
            if self._lives[mailbox] is life:
                del self._lives[mailbox]


def _mailbox_key(stream: Stream) -> str:
    return mailbox_stream(stream.workspace, stream.id).key


LAST_SCREEN_BYTES = 16 * 1024


class OrphanRecovery:
    def __init__(
        self, leases: LeaseStore, ledger: AgentStore, host: AgentHost, launches: AgentLauncher
    ) -> None:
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
            screen.feed((await self._ledger.outputs.read(stream.key))[-LAST_SCREEN_BYTES:])
            lost = EndIncarnation(
                agent_id=stream.id,
                life=agent.life,
                lost_with=agent.holder,
                reason="Its spawner died, and its process with it.",
                screen=clean(screen.text()),
            )
            await self._ledger.end_life(stream, lost)
