"""The agents whose processes are on this spawner."""

import asyncio

from relay_domain.agents.commands import EndLife, ReportLife
from relay_domain.agents.state import Agent
from relay_harness.sessions.registry import session_type
from relay_platform.log.event_log import EventLog
from relay_platform.logging import log
from relay_platform.outages import persist
from relay_platform.postgres.vault import Vault
from relay_proto.agents.events import AgentKept
from relay_proto.agents.spec import Surroundings
from relay_proto.agents.values import AGENT
from relay_proto.errors import AgentEnded, RelayError
from relay_proto.messages.values import mailbox_stream
from relay_proto.streams import Stream
from relay_proto.subjects import Committed
from relay_spawner.agents.incarnation import GIVEN_UP, Life
from relay_spawner.agents.launcher import Launches
from relay_spawner.agents.store import Ledger
from relay_spawner.lease import Lease

STOPPING = "Its spawner was stopped."
POLL_SECONDS = 0.05


class Host:
    def __init__(
        self, ledger: Ledger, launches: Launches, lease: Lease, vault: Vault, events: EventLog
    ) -> None:
        self._ledger, self._launches, self._lease = ledger, launches, lease
        self._vault, self._events = vault, events
        self._hosting: dict[tuple[Stream, int], asyncio.Task[None]] = {}
        self._lives: dict[str, Life] = {}
        """By the key of the agent's mailbox."""
        self._holds_mail = self.closing = False

    def life_of(self, stream: Stream) -> Life | None:
        return self._lives.get(_mailbox(stream))

    def hosts(self, stream: Stream, life: int) -> bool:
        return (stream, life) in self._hosting

    def start_if_ours(self, stream: Stream, agent: Agent) -> None:
        """Safe to call again, so that a commit whose answer was lost still gets its process."""
        key = (stream, agent.life)
        if agent.holder == self._lease.claimant.holder and key not in self._hosting:
            self._hosting[key] = self._ledger.tasks.start(self._host(stream, agent.life))
            self._hosting[key].add_done_callback(lambda _: self._hosting.pop(key))

    def hear(self, committed: Committed) -> None:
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
            kept = ReportLife(
                agent_id=life.stream.id, life=life.number, facts=(AgentKept(holder=holder),)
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
            self._lives[key].courier.hear(versions[key])

    async def _host(self, stream: Stream, number: int) -> None:
        agent = await self._ledger.agent(stream)
        if agent.life != number or not agent.holder:
            return
        try:
            life = await self._prepare(stream, agent)
        except Exception as error:
            if not isinstance(error, RelayError | OSError):
                log.exception("an agent could not be prepared", agent=stream.key)
            ending = EndLife(agent_id=stream.id, life=number, reason=f"It cannot start: {error}")
        else:
            ending = await self._live(life, agent.releasing or (STOPPING if self.closing else None))
        await self._ledger.end_life(stream, ending)

    async def _prepare(self, stream: Stream, agent: Agent) -> Life:
        sealed = await persist(lambda: self._vault.open(stream.key), "reading an environment")
        around = Surroundings.model_validate_json(sealed or "{}")
        token = self._vault.credential(AGENT, stream, agent.spawned.nonce)
        vendor, launch = self._launches.prepare(stream, agent, around, token)
        start = await persist(lambda: self._ledger.outputs.length(stream.key), "reading output")
        # A vendor's first session imports its libraries, which would stall the other agents.
        kind = await asyncio.to_thread(session_type, vendor, agent.spawned.spec.runtime or "pty")
        return Life(stream, agent, self._ledger, kind, launch, start)

    async def _live(self, life: Life, stop_for: str | None) -> EndLife:
        mailbox = _mailbox(life.stream)
        if earlier := self._lives.get(mailbox):
            earlier.stop(GIVEN_UP)
        self._lives[mailbox] = life
        try:
            if self._holds_mail:
                life.hold_mail()
            if stop_for:
                life.stop(stop_for)
            # Mail may have come before this life listened.
            self._hear(await persist(lambda: self._events.versions_of([mailbox]), "reading mail"))
            return await life.run()
        finally:
            if self._lives[mailbox] is life:
                del self._lives[mailbox]


def _mailbox(stream: Stream) -> str:
    return mailbox_stream(stream.workspace, stream.id).key
