"""Spawning, restarting and releasing, and the results that agents hand in."""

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
from relay_spawner.agents import metrics as milestones
from relay_spawner.agents.host import AgentHost
from relay_spawner.agents.incarnation import Incarnation
from relay_spawner.agents.launcher import AgentLauncher
from relay_spawner.agents.store import AgentStore
from relay_spawner.lease import SpawnerLease


class CommandHandlers:
    def __init__(
        self,
        ledger: AgentStore,
        host: AgentHost,
        launches: AgentLauncher,
        lease: SpawnerLease,
        vault: Vault,
        bus: Bus,
    ) -> None:
        self._ledger, self._host, self._launches = ledger, host, launches
        self._lease, self._vault, self._bus = lease, vault, bus

    async def spawn(self, origin: Origin, command: SpawnAgent) -> EncodedAnswer:
        return await self._ledger.runtime.unless_repeated(origin, self._spawn(origin, command))

    async def restart(self, origin: Origin, command: RestartAgent) -> EncodedAnswer:
        stream = agent_stream(origin.workspace, command.agent_id)
        agent = await self._ledger.agent(stream)
        if agent.restart_at and agent.restart_at <= datetime.now(UTC):
            start = StartIncarnation(
                agent_id=stream.id, started=await self._started(agent.life + 1)
            )
            await self._ledger.record(start, stream)
            self._host.start_if_ours(stream, await self._ledger.agent(stream))
        return EncodedAnswer.of(Done())

    async def release(self, origin: Origin, command: ReleaseAgent) -> EncodedAnswer:
        stream = agent_stream(origin.workspace, command.agent_id)
        return await self._ledger.release(stream, command.reason, origin)

    async def submit_result(self, origin: Origin, command: SubmitResult) -> EncodedAnswer:
        stream = agent_stream(origin.workspace, command.agent_id)
        return await self._ledger.runtime.execute(origin, command, stream)

    async def after_commit(
        self,
        stream: Stream,
        state: AgentState | Roster,
        command: Command[Any],
        events: Sequence[Event],
    ) -> None:
        """It holds the stream's lock, so what needs the log goes on in a task of its own."""
        origin, tasks = self._ledger.origin(stream.workspace), self._ledger.tasks
        if isinstance(state, AgentState):
            milestones.record_commit(stream, state, events)
        if isinstance(state, Roster):
            if isinstance(command, Wake) or any(isinstance(e, NameFreed) for e in events):
                for orphan in state.orphans():
                    child = agent_stream(stream.workspace, orphan)
                    tasks.start(self._ledger.release(child, "The agent that spawned it has ended."))
        elif state.ended_at:
            if any(isinstance(event, IncarnationEnded) for event in events):
                tasks.start(self._launches.clear(stream))
        elif state.releasing and isinstance(command, ReleaseAgent | Wake):
            await self._bus.tell(origin, StopAgent(agent_id=stream.id), str(state.node))
        elif state.restart_at and isinstance(command, Wake):
            await self._bus.tell(origin, RestartAgent(agent_id=stream.id), state.spawned.spec.pool)

    async def _spawn(self, origin: Origin, command: SpawnAgent) -> EncodedAnswer:
        stream, spec = agent_stream(origin.workspace, command.agent_id), command.spec
        branch, traceparent = None, traceparent_or_new(origin.traceparent)
        origin = origin.model_copy(update={"traceparent": traceparent})
        if await self._ledger.find(stream):
            raise NameTaken("That request has spawned its agent already.")
        if not command.guest:
            around = AgentEnvironment.model_validate_json(self._vault.unseal(origin.sealed) or "{}")
            await self._name(origin.workspace, command)
            spec = await self._launches.check(spec, around)
            if command.parent and spec.cwd:
                await self._keep_inside(agent_stream(origin.workspace, command.parent), spec.cwd)
            cwd, branch = await self._launches.make_cwd(stream, spec, around)
            spec = spec.model_copy(update={"cwd": cwd})
        while True:
            name, spawned_by = await self._name(origin.workspace, command)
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

    async def _keep_inside(self, parent: Stream, cwd: str) -> None:
        """Only this host can see where a link leads."""
        above = (await self._ledger.agent(parent)).spawned
        if above.spec.cwd and is_confined(above.spec, above.guest, vendor_names()):
            own, its = [await asyncio.to_thread(Path(p).resolve) for p in (above.spec.cwd, cwd)]
            if not its.is_relative_to(own):
                raise escalation_error(FOLDER_ADVICE)

    async def _admit(self, origin: Origin, stream: Stream, spawned: AgentSpawned) -> EncodedAnswer:
        started = None if spawned.guest else await self._started(life=1)
        admit = Admit(agent_id=stream.id, spawned=spawned, started=started)
        answer = await self._ledger.record(
            admit, stream, roster_stream(stream.workspace), origin=origin
        )
        self._host.start_if_ours(stream, await self._ledger.agent(stream))
        return answer

    async def _name(self, workspace: str, command: SpawnAgent) -> tuple[str, str]:
        """Its own and its spawner's. It refuses early, before anything is made for it."""
        runtime = self._ledger.runtime
        people = await runtime.read(
            directory_stream(workspace), lambda d: set(d.people if d else ())
        )

        def choose(state: Roster | None) -> tuple[str, str]:
            roster = state or Roster()
            vendor = find_vendor(command.spec.cli)
            stem = vendor.agent_name if vendor else None
            name = command.name or roster.free_name(command.spec.cli, people, stem)
            roster.check_admission(name, command.parent, people)
            return name, roster.live[
                command.parent
            ].party.name if command.parent else command.sender

        return await runtime.read(roster_stream(workspace), choose)

    async def _started(self, life: int) -> AgentStarted:
        if self._host.closing:
            raise Unavailable("The spawner is stopping. Try again.")
        await self._lease.be_current()
        claimant = self._lease.claimant
        return AgentStarted(life=life, node=claimant.node, holder=claimant.holder)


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

LONG_POLL_SECONDS = 1.5
"""Under the bus's timeout."""


class ProcessHandlers:
    def __init__(self, host: AgentHost) -> None:
        self._host = host
        self._done: deque[tuple[str, str]] = deque(maxlen=1024)

    async def write(self, origin: Origin, command: WriteKeys) -> EncodedAnswer:
        """A request that comes again is not typed again."""
        if (request := (command.agent_id, origin.id)) not in self._done:
            self._life(origin, command).session.write(command.keys)
            self._done.append(request)
        return EncodedAnswer.of(Done())

    async def resize(self, origin: Origin, command: ResizeTerminal) -> EncodedAnswer:
        self._life(origin, command).session.resize(command.size)
        return EncodedAnswer.of(Done())

    async def interrupt(self, origin: Origin, command: InterruptAgent) -> EncodedAnswer:
        await self._life(origin, command).session.interrupt()
        return EncodedAnswer.of(Done())

    async def note_tools(self, origin: Origin, command: ReportToolsListed) -> EncodedAnswer:
        self._life(origin, command).session.on_tools_listed()
        return EncodedAnswer.of(Done())

    async def stop(self, origin: Origin, command: StopAgent) -> EncodedAnswer:
        with suppress(Unavailable):
            self._life(origin, command).stop("It was released.")
        return EncodedAnswer.of(Done())

    async def screen(self, origin: Origin, query: ReadScreen) -> EncodedAnswer:
        return EncodedAnswer.of(ScreenView(text=self._life(origin, query).screen()))

    async def terminal(self, origin: Origin, query: ReadTerminal) -> EncodedAnswer:
        life = self._life(origin, query)
        if query.offset == life.tape.written:
            await wait_for_signal(life.tape.grown, LONG_POLL_SECONDS)
        data = None if query.offset is None else life.tape.since(query.offset)
        piece = TerminalChunk(
            data=life.session.snapshot() if data is None else data,
            next_offset=life.tape.written,
            size=life.session.size,
        )
        return EncodedAnswer.of(piece)

    async def save_output(self, origin: Origin, command: SaveOutput) -> EncodedAnswer:
        await self._life(origin, command).tape.save()
        return EncodedAnswer.of(Done())

    def _life(self, origin: Origin, command: AgentCommand[AnswerT]) -> Incarnation:
        if life := self._host.life_of(agent_stream(origin.workspace, command.agent_id)):
            return life
        raise Unavailable("The agent's process has only just started, or ended. Try again.")
