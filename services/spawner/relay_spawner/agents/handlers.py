"""Spawning, restarting and releasing, and the results that agents hand in."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relay_domain.agents.commands import Admit, StartLife
from relay_domain.agents.delegation import STAY_INSIDE, is_confined, too_wide
from relay_domain.agents.roster import Roster
from relay_domain.agents.state import Agent
from relay_platform.bus.client import Bus
from relay_platform.log.stores import Answer
from relay_platform.postgres.vault import Vault
from relay_proto.agents.commands import (
    ReleaseAgent,
    RestartAgent,
    SpawnAgent,
    StopAgent,
    SubmitResult,
)
from relay_proto.agents.events import AgentSpawned, AgentStarted, LifeEnded, NameFreed
from relay_proto.agents.spec import Surroundings
from relay_proto.agents.values import agent_stream, roster_stream
from relay_proto.decider import Wake
from relay_proto.errors import NameTaken, Unavailable
from relay_proto.messages.values import directory_stream
from relay_proto.streams import Command, Done, Event, Origin, Stream, trace_context
from relay_spawner.agents import metrics as milestones
from relay_spawner.agents.host import Host
from relay_spawner.agents.launcher import Launches
from relay_spawner.agents.store import Ledger
from relay_spawner.lease import Lease


class Admissions:
    def __init__(
        self, ledger: Ledger, host: Host, launches: Launches, lease: Lease, vault: Vault, bus: Bus
    ) -> None:
        self._ledger, self._host, self._launches = ledger, host, launches
        self._lease, self._vault, self._bus = lease, vault, bus

    async def spawn(self, origin: Origin, command: SpawnAgent) -> Answer:
        return await self._ledger.runtime.unless_repeated(origin, self._spawn(origin, command))

    async def restart(self, origin: Origin, command: RestartAgent) -> Answer:
        stream = agent_stream(origin.workspace, command.agent_id)
        agent = await self._ledger.agent(stream)
        if agent.restart_at and agent.restart_at <= datetime.now(UTC):
            start = StartLife(agent_id=stream.id, started=await self._started(agent.life + 1))
            await self._ledger.record(start, stream)
            self._host.start_if_ours(stream, await self._ledger.agent(stream))
        return Answer.of(Done())

    async def release(self, origin: Origin, command: ReleaseAgent) -> Answer:
        stream = agent_stream(origin.workspace, command.agent_id)
        return await self._ledger.release(stream, command.reason, origin)

    async def submit_result(self, origin: Origin, command: SubmitResult) -> Answer:
        stream = agent_stream(origin.workspace, command.agent_id)
        return await self._ledger.runtime.execute(origin, command, stream)

    async def after_commit(
        self, stream: Stream, state: Agent | Roster, command: Command[Any], events: Sequence[Event]
    ) -> None:
        """It holds the stream's lock, so what needs the log goes on in a task of its own."""
        origin, tasks = self._ledger.origin(stream.workspace), self._ledger.tasks
        if isinstance(state, Agent):
            milestones.note(stream, state, events)
        if isinstance(state, Roster):
            if isinstance(command, Wake) or any(isinstance(e, NameFreed) for e in events):
                for orphan in state.orphans():
                    child = agent_stream(stream.workspace, orphan)
                    tasks.start(self._ledger.release(child, "The agent that spawned it has ended."))
        elif state.ended_at:
            if any(isinstance(event, LifeEnded) for event in events):
                tasks.start(self._launches.clear(stream))
        elif state.releasing and isinstance(command, ReleaseAgent | Wake):
            await self._bus.tell(origin, StopAgent(agent_id=stream.id), str(state.node))
        elif state.restart_at and isinstance(command, Wake):
            await self._bus.tell(origin, RestartAgent(agent_id=stream.id), state.spawned.spec.pool)

    async def _spawn(self, origin: Origin, command: SpawnAgent) -> Answer:
        stream, spec = agent_stream(origin.workspace, command.agent_id), command.spec
        branch, traceparent = None, trace_context(origin.traceparent)
        origin = origin.model_copy(update={"traceparent": traceparent})
        if await self._ledger.find(stream):
            raise NameTaken("That request has spawned its agent already.")
        if not command.guest:
            around = Surroundings.model_validate_json(self._vault.unseal(origin.sealed) or "{}")
            await self._name(origin.workspace, command)
            spec = await self._launches.check(spec, around)
            if command.parent and spec.cwd:
                await self._keep_inside(agent_stream(origin.workspace, command.parent), spec.cwd)
            cwd, branch = await self._launches.make_cwd(stream, spec, around)
            spec = spec.model_copy(update={"cwd": cwd})
        while True:
            name, spawned_by = await self._name(origin.workspace, command)
            spawned = AgentSpawned(
                **{field: getattr(command, field) for field in _PASSED_ON},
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
        if above.spec.cwd and is_confined(above.spec, above.guest):
            own, its = [await asyncio.to_thread(Path(p).resolve) for p in (above.spec.cwd, cwd)]
            if not its.is_relative_to(own):
                raise too_wide(STAY_INSIDE)

    async def _admit(self, origin: Origin, stream: Stream, spawned: AgentSpawned) -> Answer:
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
            name = command.name or roster.free_name(command.spec.cli, people)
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


_PASSED_ON = (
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
