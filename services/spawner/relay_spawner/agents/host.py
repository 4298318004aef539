"""Runs the agents whose processes are on this spawner, and recovers those of spawners that died.

The log says which lease holds each agent. `AgentHost` starts a process for each agent that this
spawner's lease holds. `OrphanRecovery` deals with the agents whose lease has expired.
"""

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
LAST_SCREEN_BYTES = 16 * 1024
"""How much stored output is replayed to get the last screen of a lost agent."""


class AgentHost:
    """Keeps the incarnations that run on this spawner, each from its start to its stored end."""

    def __init__(
        self,
        store: AgentStore,
        launcher: AgentLauncher,
        lease: SpawnerLease,
        vault: Vault,
        events: EventLog,
    ) -> None:
        self._store = store
        self._launcher = launcher
        self._lease = lease
        self._vault = vault
        self._events = events
        self._tasks: dict[tuple[Stream, int], asyncio.Task[None]] = {}
        """The task of each incarnation, from its preparation until its end is stored."""
        self._incarnations: dict[str, Incarnation] = {}
        """The incarnations that are running, by the key of the agent's mailbox."""
        self._delivery_paused = False
        self.closing = False

    def incarnation_of(self, stream: Stream) -> Incarnation | None:
        """Return the agent's running incarnation, if it is on this spawner."""
        return self._incarnations.get(_mailbox_key(stream))

    def is_hosting(self, stream: Stream, number: int) -> bool:
        """Return whether this incarnation of the agent is starting, running or ending here."""
        return (stream, number) in self._tasks

    def start_if_held(self, stream: Stream, agent: AgentState) -> None:
        """Start the agent's current incarnation, if this spawner's lease holds it.

        This is safe to call again, so a commit whose answer was lost still gets its process.
        """
        key = (stream, agent.incarnation)
        if agent.holder == self._lease.claimant.holder and key not in self._tasks:
            self._tasks[key] = self._store.tasks.start(self._run_to_end(stream, agent.incarnation))
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))

    def on_commit(self, committed: CommitHint) -> None:
        """Wake the delivery loops of the mailboxes that a commit has changed."""
        self._notify_mailboxes(committed.versions)

    async def poll_mailboxes(self) -> None:
        """Read the version of each mailbox from the log, since a commit hint may be lost."""
        if self._incarnations:
            self._notify_mailboxes(await self._events.versions_of(list(self._incarnations)))

    async def save_output(self) -> None:
        """Store the output that each agent has printed since the last call."""
        outputs = [incarnation.output for incarnation in self._incarnations.values()]
        unsaved = [output for output in outputs if not output.is_saved]
        for output in unsaved:
            await output.save()

    async def move_to_new_lease(self) -> None:
        """Put the agents that ran under an expired lease under the current one.

        An agent that another spawner has given up for lost meanwhile is stopped.
        """
        holder = self._lease.claimant.holder
        running = self._incarnations.values()
        unleased = [incarnation for incarnation in running if incarnation.holder != holder]
        for incarnation in unleased:
            incarnation.holder = holder
            kept = ReportIncarnation(
                agent_id=incarnation.stream.id,
                life=incarnation.number,
                facts=(AgentLeaseReplaced(holder=holder),),
            )
            try:
                await self._store.execute(kept, incarnation.stream)
            except AgentEnded:
                incarnation.stop(GIVEN_UP)

    def pause_delivery(self) -> None:
        """Stop delivering messages, for a drain. They stay queued for each next incarnation."""
        self._delivery_paused = True
        for incarnation in self._incarnations.values():
            incarnation.pause_delivery()

    async def finish_turns(self) -> None:
        """Wait until no agent is working. Idle ones live on, since their children end with them."""
        while self._has_work():
            await asyncio.sleep(POLL_SECONDS)

    async def close(self, grace: float) -> bool:
        """End every agent. Return whether the log has all their ends within `grace` seconds."""
        self.closing = True
        for incarnation in self._incarnations.values():
            incarnation.stop(STOPPING)
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=grace)
        return not self._tasks

    def _has_work(self) -> bool:
        is_starting_or_ending = len(self._tasks) > len(self._incarnations)
        running = self._incarnations.values()
        return is_starting_or_ending or any(incarnation.is_working for incarnation in running)

    def _notify_mailboxes(self, versions: dict[str, int]) -> None:
        for key in versions.keys() & self._incarnations.keys():
            self._incarnations[key].delivery.on_mailbox_version(versions[key])

    async def _run_to_end(self, stream: Stream, number: int) -> None:
        """Prepare and run one incarnation, and store how it ended, even if it could not start."""
        agent = await self._store.get(stream)
        if agent.incarnation != number or not agent.holder:
            return
        try:
            incarnation = await self._prepare(stream, agent)
        except Exception as error:
            if not isinstance(error, RelayError | OSError):
                logger.exception("an agent could not be prepared", agent=stream.key)
            ending = EndIncarnation(
                agent_id=stream.id, life=number, reason=f"It cannot start: {error}"
            )
        else:
            stop_reason = agent.releasing or (STOPPING if self.closing else None)
            ending = await self._run(incarnation, stop_reason)
        await self._store.end_incarnation(stream, ending)

    async def _prepare(self, stream: Stream, agent: AgentState) -> Incarnation:
        sealed = await retry_on_outage(
            lambda: self._vault.open(stream.key), "reading an environment"
        )
        surroundings = AgentEnvironment.model_validate_json(sealed or "{}")
        token = self._vault.credential(AGENT, stream, agent.spawned.nonce)
        vendor, launch = self._launcher.prepare(stream, agent, surroundings, token)
        output_start = await retry_on_outage(
            lambda: self._store.outputs.length(stream.key), "reading output"
        )
        # A vendor's first session imports its libraries, which would stall the other agents.
        session_class = await asyncio.to_thread(
            session_type, vendor, agent.spawned.spec.runtime or "pty"
        )
        return Incarnation(stream, agent, self._store, session_class, launch, output_start)

    async def _run(self, incarnation: Incarnation, stop_reason: str | None) -> EndIncarnation:
        """Run an incarnation, and return how it ended. With `stop_reason`, it ends at once."""
        mailbox = _mailbox_key(incarnation.stream)
        if earlier := self._incarnations.get(mailbox):
            earlier.stop(GIVEN_UP)
        self._incarnations[mailbox] = incarnation
        try:
            if self._delivery_paused:
                incarnation.pause_delivery()
            if stop_reason:
                incarnation.stop(stop_reason)
            # Messages may have come before this incarnation was listening.
            self._notify_mailboxes(
                await retry_on_outage(
                    lambda: self._events.versions_of([mailbox]), "reading a mailbox"
                )
            )
            return await incarnation.run()
        finally:
            if self._incarnations[mailbox] is incarnation:
                del self._incarnations[mailbox]


def _mailbox_key(stream: Stream) -> str:
    return mailbox_stream(stream.workspace, stream.id).key


class OrphanRecovery:
    """Finds the agents whose spawner's lease, or whose client lease, has expired."""

    def __init__(
        self, leases: LeaseStore, store: AgentStore, host: AgentHost, launcher: AgentLauncher
    ) -> None:
        self._leases = leases
        self._store = store
        self._host = host
        self._launcher = launcher

    async def recover_all(self) -> None:
        """Keep this spawner's own agents, and then recover every agent under an expired lease."""
        await self._host.move_to_new_lease()
        orphaned = await self._leases.orphaned(AGENT)
        await asyncio.gather(
            *(self._recover(Stream.of(key), expired) for key, expired in orphaned.items())
        )

    async def _recover(self, stream: Stream, expired: frozenset[str]) -> None:
        """Release an agent whose client has gone, and end an incarnation whose spawner has gone."""
        agent = await self._store.get(stream)
        if agent.spawned.keeper in expired:
            await self._store.release(stream, "The program that spawned it has ended.")
        if agent.holder in expired and not self._host.is_hosting(stream, agent.incarnation):
            # The agent's spawner may only be frozen, and a frozen spawner's children run on.
            await self._launcher.evict(stream, agent.incarnation)
            screen = Screen(TerminalSize())
            screen.feed((await self._store.outputs.read(stream.key))[-LAST_SCREEN_BYTES:])
            lost = EndIncarnation(
                agent_id=stream.id,
                life=agent.incarnation,
                lost_with=agent.holder,
                reason="Its spawner died, and its process with it.",
                screen=clean(screen.text()),
            )
            await self._store.end_incarnation(stream, lost)
