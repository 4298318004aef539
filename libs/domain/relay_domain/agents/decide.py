"""The agent decider, and the commands that a spawner gives it without using the bus."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from pydantic import SerializeAsAny

from relay_domain.agents.evolve import evolve
from relay_domain.agents.state import AgentState
from relay_flows.schemas.json_schema import json_faults
from relay_flows.schemas.validators import output_faults
from relay_proto.agents.commands import AgentCommand, ReleaseAgent, SpawnReceipt, SubmitResult
from relay_proto.agents.events import (
    AgentCrashed,
    AgentExited,
    AgentReady,
    AgentReleased,
    AgentSpawned,
    AgentStarted,
    ReleaseRequested,
    ResultSubmitted,
    TaskStateChanged,
    TurnEnded,
)
from relay_proto.agents.values import AGENT
from relay_proto.content import require_loaded
from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import AgentEnded, IdempotencyConflict, InvalidResult, NotFound
from relay_proto.model import Model
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import UNKNOWN_SPEND
from relay_proto.streams import Command, Done, Event


class Admit(AgentCommand[SpawnReceipt]):
    """Create an agent. The roster decides this in the same append, so every name has its agent."""

    spawned: AgentSpawned
    started: AgentStarted | None
    """The first incarnation. None for a guest, whose process Relay does not start."""


class StartIncarnation(AgentCommand[Done]):
    """Record that a crashed agent has a new process."""

    started: AgentStarted


class ReportIncarnation(AgentCommand[Done]):
    """Record facts about a running process.

    This is refused once the incarnation has ended, which tells its spawner to end the process.
    """

    life: int
    """The number of the incarnation, under the name that events store."""
    facts: tuple[SerializeAsAny[Event], ...]


class EndIncarnation(AgentCommand[Done]):
    """Record that a process has ended. The roster decides this too, unless the agent restarts."""

    life: int
    """The number of the incarnation, under the name that events store."""
    lost_with: str | None = None
    """The expired lease, if its expiry is the only sign that the process has ended."""
    exit_code: int | None = None
    reason: str
    screen: str = ""


RESEND_AFTER = timedelta(seconds=2)
"""When a stop or a restart is sent again, in case of a crash right after its commit."""
LONGEST_BACKOFF_SECONDS = 300


class AgentDecider(Decider[AgentState]):
    """Decides an agent's life cycle: its start, restarts, result, release and end."""

    category = AGENT
    state_type = AgentState

    def decide(self, state: AgentState | None, command: Command[Any], now: datetime) -> list[Event]:
        if isinstance(command, Admit):
            if state:
                raise IdempotencyConflict("That request has spawned its agent already.")
            return [command.spawned, command.started or AgentReady()]
        if not state:
            raise NotFound("There is no such agent. `relay agents` lists them.")
        match command:
            case StartIncarnation():
                return _start_incarnation(state, command)
            case ReportIncarnation():
                _require_incarnation(state, command.life)
                return list(command.facts)
            case EndIncarnation():
                return _end_incarnation(state, command, now)
            case ReleaseAgent():
                return _release(state, command)
            case SubmitResult():
                return _submit_result(state, command)
        return []

    def evolve(self, state: AgentState | None, event: Event, at: datetime) -> AgentState:
        return evolve(state, event, at)

    def answer(self, state: AgentState, command: Command[Any], events: Sequence[Event]) -> Model:
        if isinstance(command, Admit):
            return SpawnReceipt(agent_id=command.agent_id, name=state.name)
        return Done()

    def schedule(self, state: AgentState, now: datetime) -> StreamSchedule:
        if state.ended_at:
            return StreamSchedule(closed=True)
        wake_at = state.restart_at
        if state.releasing or (wake_at and wake_at <= now):
            wake_at = now + RESEND_AFTER
        client_lease = None if state.releasing else state.spawned.keeper
        holders = tuple(sorted({*filter(None, (state.holder, client_lease))}))
        return StreamSchedule(wake_at, holders, paused=state.spawned.guest)


def agent_ended_error(agent: AgentState) -> AgentEnded:
    """Return the error for a request to an agent that has ended, with its last screen."""
    screen = f" Its last screen:\n{agent.screen}" if agent.screen else ""
    return AgentEnded(f"{agent.name} has ended. {agent.reason or agent.releasing}{screen}")


def _require_incarnation(agent: AgentState, number: int) -> None:
    if agent.incarnation != number or not agent.holder:
        raise AgentEnded(f"That process of {agent.name} has been given up.")


def _start_incarnation(agent: AgentState, command: StartIncarnation) -> list[Event]:
    is_due = agent.restart_at and command.started.life == agent.incarnation + 1
    return [command.started] if is_due else []


def _end_incarnation(agent: AgentState, command: EndIncarnation, now: datetime) -> list[Event]:
    """Close what the process left open, and then release, restart or end the agent."""
    _require_incarnation(agent, command.life)
    if command.lost_with not in (None, agent.holder):
        raise IdempotencyConflict(f"{agent.name} has been kept under another lease.")
    events: list[Event] = (
        [TaskStateChanged(state="unconfirmed")] if agent.task_state == "injected" else []
    )
    if command.lost_with and agent.turn_began_at:  # No spawner is left to report this turn.
        spend = (*agent.turn_spend, UNKNOWN_SPEND)
        events.append(TurnEnded(status="interrupted", spend=spend, started_at=agent.turn_began_at))
    facts = command.model_dump(include={"life", "exit_code", "reason", "screen"})
    if agent.releasing:
        return [*events, AgentReleased(**facts | {"reason": agent.releasing})]
    restart = agent.spawned.spec.restart
    if restart and agent.restarts_after(command.exit_code):
        pause = min(restart.backoff * 2 ** (agent.incarnation - 1), LONGEST_BACKOFF_SECONDS)
        return [*events, AgentCrashed(**facts, restart_at=now + timedelta(seconds=pause))]
    return [*events, AgentExited(**facts)]


def _release(agent: AgentState, command: ReleaseAgent) -> list[Event]:
    """Release the agent at once if it has no process. Otherwise ask its spawner to end that."""
    if not agent.is_live:
        return []
    if agent.holder:
        return [ReleaseRequested(reason=command.reason)]
    last = {"exit_code": agent.exit_code, "screen": agent.screen or ""}
    return [AgentReleased(life=agent.incarnation, reason=command.reason, **last)]


def _submit_result(agent: AgentState, command: SubmitResult) -> list[Event]:
    if agent.ended_at:
        raise agent_ended_error(agent)
    if agent.result:
        raise InvalidResult("Your final result is stored already. Send a message to add to it.")
    if schema := agent.spawned.result_schema:
        require_loaded([schema, command.data])
        data = command.data.data.decode()
        try:
            validators = agent.spawned.result_validators
            faults = json_faults(data, schema.value, "data", formats=not validators)
            faults = faults or output_faults(validators, data, "data")
        except StepFailureError as failed:
            raise InvalidResult(f"The result cannot be checked. {failed}") from None
        if faults:
            raise InvalidResult("The result does not fit its schema. Submit it again:", faults)
    return [ResultSubmitted(data=command.data, final=command.final, metadata=command.metadata)]
