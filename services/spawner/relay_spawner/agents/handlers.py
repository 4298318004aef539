"""Handles the commands for agents that reach a spawner over the bus.

`CommandHandlers` has the commands that append to an agent's stream. `ProcessHandlers` has those
that act on an agent's live process, and append nothing.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relay_domain.agents.decide import Admit, StartIncarnation
from relay_domain.agents.delegation import FOLDER_ADVICE, escalation_error, is_confined
from relay_domain.agents.roster import Roster
from relay_domain.agents.state import AgentState
from relay_harness.providers.registry import find_vendor, vendor_names
from relay_platform.bus.client import Bus
from relay_platform.log.stores import EncodedAnswer
from relay_platform.postgres.vault import Vault
from relay_platform.tasks import wait_for_signal
from relay_proto.agents.commands import (
    AgentCommand,
    InterruptAgent,
    ReadScreen,
    ReadTerminal,
    ReleaseAgent,
    ReportToolsListed,
    ResizeTerminal,
    RestartAgent,
    SaveOutput,
    SpawnAgent,
    StopAgent,
    SubmitResult,
    WriteKeys,
)
from relay_proto.agents.events import AgentSpawned, AgentStarted, IncarnationEnded, NameFreed
from relay_proto.agents.values import AgentEnvironment, agent_stream, roster_stream
from relay_proto.agents.views import ScreenView, TerminalChunk
from relay_proto.decider import Wake
from relay_proto.errors import NameTaken, Unavailable
from relay_proto.messages.values import directory_stream
from relay_proto.streams import AnswerT, Command, Done, Event, Origin, Stream
from relay_proto.traces import traceparent_or_new
from relay_spawner.agents import metrics
from relay_spawner.agents.host import AgentHost
from relay_spawner.agents.incarnation import Incarnation
from relay_spawner.agents.launcher import AgentLauncher
from relay_spawner.agents.store import AgentStore
from relay_spawner.lease import SpawnerLease

_COPIED_FIELDS = (
    "guest",
    "task",
    "result_schema",
    "reviewed",
    "result_validators",
    "parent",
    "keeper",
    "seat",
    "conversation_id",
)
"""The fields that `AgentSpawned` takes unchanged from `SpawnAgent`."""

LONG_POLL_SECONDS = 1.5
"""How long a read waits for new output. It must be under the bus's timeout."""


class CommandHandlers:
    """Spawns, restarts and releases agents, and stores the results that they submit."""

    def __init__(
        self,
        store: AgentStore,
        host: AgentHost,
        launcher: AgentLauncher,
        lease: SpawnerLease,
        vault: Vault,
        bus: Bus,
    ) -> None:
        self._store = store
        self._host = host
        self._launcher = launcher
        self._lease = lease
        self._vault = vault
        self._bus = bus

    async def spawn(self, origin: Origin, command: SpawnAgent) -> EncodedAnswer:
        """Admit an agent, and start its process here. A repeated request gets the first answer."""
        return await self._store.runtime.unless_repeated(origin, self._spawn(origin, command))

    async def restart(self, origin: Origin, command: RestartAgent) -> EncodedAnswer:
        """Start the next incarnation of a crashed agent here, if its restart is due."""
        stream = agent_stream(origin.workspace, command.agent_id)
        agent = await self._store.get(stream)
        if agent.restart_at and agent.restart_at <= datetime.now(UTC):
            start = StartIncarnation(
                agent_id=stream.id, started=await self._started_event(agent.incarnation + 1)
            )
            await self._store.execute(start, stream)
            self._host.start_if_held(stream, await self._store.get(stream))
        return EncodedAnswer.of(Done())

    async def release(self, origin: Origin, command: ReleaseAgent) -> EncodedAnswer:
        """Record that an agent is released. `after_commit` then has its process stopped."""
        stream = agent_stream(origin.workspace, command.agent_id)
        return await self._store.release(stream, command.reason, origin)

    async def submit_result(self, origin: Origin, command: SubmitResult) -> EncodedAnswer:
        """Store an agent's result, if it fits the agent's schema."""
        stream = agent_stream(origin.workspace, command.agent_id)
        return await self._store.runtime.execute(origin, command, stream)

    async def after_commit(
        self,
        stream: Stream,
        state: AgentState | Roster,
        command: Command[Any],
        events: Sequence[Event],
    ) -> None:
        """Act on a commit: release orphans, clean up, or ask a spawner to stop or restart an agent.

        The runtime holds the stream's lock meanwhile, so whatever needs the log runs in a new task.
        """
        origin = self._store.new_origin(stream.workspace)
        tasks = self._store.tasks
        if isinstance(state, AgentState):
            metrics.record_commit(stream, state, events)
        if isinstance(state, Roster):
            if isinstance(command, Wake) or any(isinstance(event, NameFreed) for event in events):
                for orphan in state.orphans():
                    child = agent_stream(stream.workspace, orphan)
                    tasks.start(self._store.release(child, "The agent that spawned it has ended."))
        elif state.ended_at:
            if any(isinstance(event, IncarnationEnded) for event in events):
                tasks.start(self._launcher.delete_folder(stream))
        elif state.releasing and isinstance(command, ReleaseAgent | Wake):
            await self._bus.tell(origin, StopAgent(agent_id=stream.id), str(state.node))
        elif state.restart_at and isinstance(command, Wake):
            await self._bus.tell(origin, RestartAgent(agent_id=stream.id), state.spawned.spec.pool)

    async def _spawn(self, origin: Origin, command: SpawnAgent) -> EncodedAnswer:
        """Check that the agent can start here, make its folder, and admit it under a free name."""
        stream = agent_stream(origin.workspace, command.agent_id)
        spec = command.spec
        branch = None
        traceparent = traceparent_or_new(origin.traceparent)
        origin = origin.model_copy(update={"traceparent": traceparent})
        if await self._store.find(stream):
            raise NameTaken("That request has spawned its agent already.")
        if not command.guest:
            unsealed = self._vault.unseal(origin.sealed)
            surroundings = AgentEnvironment.model_validate_json(unsealed or "{}")
            await self._choose_names(origin.workspace, command)  # Refuse before making anything.
            spec = await self._launcher.check(spec, surroundings)
            if command.parent and spec.cwd:
                parent = agent_stream(origin.workspace, command.parent)
                await self._require_inside_parent(parent, spec.cwd)
            cwd, branch = await self._launcher.make_cwd(stream, spec, surroundings)
            spec = spec.model_copy(update={"cwd": cwd})
        while True:
            name, spawned_by = await self._choose_names(origin.workspace, command)
            spawned = AgentSpawned(
                **{field: getattr(command, field) for field in _COPIED_FIELDS},
                name=name,
                spec=spec,
                spawned_by=spawned_by,
                branch=branch,
                nonce=secrets.token_hex(16),
                traceparent=traceparent,
            )
            try:
                return await self._admit(origin, stream, spawned)
            except NameTaken:
                if command.name:
                    raise
                await asyncio.sleep(0)  # Another spawn has just taken that default name.

    async def _require_inside_parent(self, parent: Stream, cwd: str) -> None:
        """Refuse a folder outside a confined parent's. Only this host can resolve its links."""
        spawned = (await self._store.get(parent)).spawned
        if spawned.spec.cwd and is_confined(spawned.spec, spawned.guest, vendor_names()):
            parent_folder = await asyncio.to_thread(Path(spawned.spec.cwd).resolve)
            child_folder = await asyncio.to_thread(Path(cwd).resolve)
            if not child_folder.is_relative_to(parent_folder):
                raise escalation_error(FOLDER_ADVICE)

    async def _admit(self, origin: Origin, stream: Stream, spawned: AgentSpawned) -> EncodedAnswer:
        """Append the agent and its name in one commit. Start its process, unless it is a guest."""
        started = None if spawned.guest else await self._started_event(incarnation=1)
        admit = Admit(agent_id=stream.id, spawned=spawned, started=started)
        answer = await self._store.execute(
            admit, stream, roster_stream(stream.workspace), origin=origin
        )
        self._host.start_if_held(stream, await self._store.get(stream))
        return answer

    async def _choose_names(self, workspace: str, command: SpawnAgent) -> tuple[str, str]:
        """Return the names of the agent and of its parent or sender, or refuse to admit it."""
        runtime = self._store.runtime
        people = await runtime.read(
            directory_stream(workspace),
            lambda directory: set(directory.people if directory else ()),
        )

        def choose(state: Roster | None) -> tuple[str, str]:
            roster = state or Roster()
            vendor = find_vendor(command.spec.cli)
            stem = vendor.agent_name if vendor else None
            name = command.name or roster.free_name(command.spec.cli, people, stem)
            roster.check_admission(name, command.parent, people)
            if command.parent:
                return name, roster.live[command.parent].party.name
            return name, command.sender

        return await runtime.read(roster_stream(workspace), choose)

    async def _started_event(self, incarnation: int) -> AgentStarted:
        """Return the event that puts an incarnation under this spawner's lease."""
        if self._host.closing:
            raise Unavailable("The spawner is stopping. Try again.")
        await self._lease.ensure_current()
        claimant = self._lease.claimant
        return AgentStarted(life=incarnation, node=claimant.node, holder=claimant.holder)


class ProcessHandlers:
    """Acts on the process and the terminal of an agent that runs on this spawner."""

    def __init__(self, host: AgentHost) -> None:
        self._host = host
        self._written: deque[tuple[str, str]] = deque(maxlen=1024)
        """The latest requests to type keys, each as the agent's id and the request's."""

    async def write(self, origin: Origin, command: WriteKeys) -> EncodedAnswer:
        """Type keys into the agent's terminal. A repeated request is not typed again."""
        request = (command.agent_id, origin.id)
        if request not in self._written:
            self._incarnation(origin, command).session.write(command.keys)
            self._written.append(request)
        return EncodedAnswer.of(Done())

    async def resize(self, origin: Origin, command: ResizeTerminal) -> EncodedAnswer:
        """Set the size of the agent's terminal."""
        self._incarnation(origin, command).session.resize(command.size)
        return EncodedAnswer.of(Done())

    async def interrupt(self, origin: Origin, command: InterruptAgent) -> EncodedAnswer:
        """Interrupt the agent's turn."""
        await self._incarnation(origin, command).session.interrupt()
        return EncodedAnswer.of(Done())

    async def note_tools(self, origin: Origin, command: ReportToolsListed) -> EncodedAnswer:
        """Tell the session that the agent has fetched Relay's MCP tools."""
        self._incarnation(origin, command).session.on_tools_listed()
        return EncodedAnswer.of(Done())

    async def stop(self, origin: Origin, command: StopAgent) -> EncodedAnswer:
        """Stop the process of a released agent, if it is still here."""
        with suppress(Unavailable):
            self._incarnation(origin, command).stop("It was released.")
        return EncodedAnswer.of(Done())

    async def screen(self, origin: Origin, query: ReadScreen) -> EncodedAnswer:
        """Answer with the agent's screen as text, with secrets masked."""
        return EncodedAnswer.of(ScreenView(text=self._incarnation(origin, query).screen()))

    async def terminal(self, origin: Origin, query: ReadTerminal) -> EncodedAnswer:
        """Answer with the output from an offset on, and wait briefly if there is none yet.

        A reader that has no offset, or that has fallen too far behind, gets a snapshot of the
        screen.
        """
        incarnation = self._incarnation(origin, query)
        if query.offset == incarnation.output.written:
            await wait_for_signal(incarnation.output.grown, LONG_POLL_SECONDS)
        data = None if query.offset is None else incarnation.output.since(query.offset)
        piece = TerminalChunk(
            data=incarnation.session.snapshot() if data is None else data,
            next_offset=incarnation.output.written,
            size=incarnation.session.size,
        )
        return EncodedAnswer.of(piece)

    async def save_output(self, origin: Origin, command: SaveOutput) -> EncodedAnswer:
        """Store the agent's output now, so that a reader of the stored output finds all of it."""
        await self._incarnation(origin, command).output.save()
        return EncodedAnswer.of(Done())

    def _incarnation(self, origin: Origin, command: AgentCommand[AnswerT]) -> Incarnation:
        stream = agent_stream(origin.workspace, command.agent_id)
        if incarnation := self._host.incarnation_of(stream):
            return incarnation
        raise Unavailable("The agent's process has only just started, or ended. Try again.")
