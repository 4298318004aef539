"""What may happen to an agent."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from relay_domain.agents.commands import Admit, EndLife, ReportLife, StartLife
from relay_domain.agents.state import Agent, evolve
from relay_flows.schemas.json_schema import json_faults
from relay_flows.schemas.validators import output_faults
from relay_proto.agents.commands import ReleaseAgent, Spawned, SubmitResult
from relay_proto.agents.events import (
    AgentCrashed,
    AgentExited,
    AgentReady,
    AgentReleased,
    ReleaseRequested,
    ResultSubmitted,
    TaskMoved,
    TurnEnded,
)
from relay_proto.agents.values import AGENT
from relay_proto.content import require
from relay_proto.decider import Attention, Decider
from relay_proto.errors import AgentEnded, IdempotencyConflict, InvalidResult, NotFound
from relay_proto.model import Model
from relay_proto.runs.failures import StepFailureError
from relay_proto.spend import UNKNOWN_SPEND
from relay_proto.streams import Command, Done, Event

RESEND_AFTER = timedelta(seconds=2)
"""A stop or a restart is sent right after its commit. This covers a crash in between."""
LONGEST_BACKOFF_SECONDS = 300


class AgentDecider(Decider[Agent]):
    category = AGENT
    state_type = Agent

    def decide(self, state: Agent | None, command: Command[Any], now: datetime) -> list[Event]:
        if isinstance(command, Admit):
            if state:
                raise IdempotencyConflict("That request has spawned its agent already.")
            return [command.spawned, command.started or AgentReady()]
        if not state:
            raise NotFound("There is no such agent. `relay agents` lists them.")
        match command:
            case StartLife():
                return _start_life(state, command)
            case ReportLife():
                _require_life(state, command.life)
                return list(command.facts)
            case EndLife():
                return _end_life(state, command, now)
            case ReleaseAgent():
                return _release(state, command)
            case SubmitResult():
                return _submit_result(state, command)
        return []

    def evolve(self, state: Agent | None, event: Event, at: datetime) -> Agent:
        return evolve(state, event, at)

    def answer(self, state: Agent, command: Command[Any], events: Sequence[Event]) -> Model:
        if isinstance(command, Admit):
            return Spawned(agent_id=command.agent_id, name=state.name)
        return Done()

    def attention(self, state: Agent, now: datetime) -> Attention:
        if state.ended_at:
            return Attention(closed=True)
        wake_at = state.restart_at
        if state.releasing or (wake_at and wake_at <= now):
            wake_at = now + RESEND_AFTER
        keeper = None if state.releasing else state.spawned.keeper
        holders = tuple(sorted({*filter(None, (state.holder, keeper))}))
        return Attention(wake_at, holders, paused=state.spawned.guest)


def ended(agent: Agent) -> AgentEnded:
    screen = f" Its last screen:\n{agent.screen}" if agent.screen else ""
    return AgentEnded(f"{agent.name} has ended. {agent.reason or agent.releasing}{screen}")


def _require_life(agent: Agent, life: int) -> None:
    if agent.life != life or not agent.holder:
        raise AgentEnded(f"That process of {agent.name} has been given up.")


def _start_life(agent: Agent, command: StartLife) -> list[Event]:
    return [command.started] if agent.restart_at and command.started.life == agent.life + 1 else []


def _end_life(agent: Agent, command: EndLife, now: datetime) -> list[Event]:
    _require_life(agent, command.life)
    if command.lost_with not in (None, agent.holder):
        raise IdempotencyConflict(f"{agent.name} has been kept under another lease.")
    events: list[Event] = [TaskMoved(state="unconfirmed")] if agent.task_state == "injected" else []
    if command.lost_with and agent.turn_began_at:  # No spawner is left to report this turn.
        spend = (*agent.turn_spend, UNKNOWN_SPEND)
        events.append(TurnEnded(status="interrupted", spend=spend, started_at=agent.turn_began_at))
    facts = command.model_dump(include={"life", "exit_code", "reason", "screen"})
    if agent.releasing:
        return [*events, AgentReleased(**facts | {"reason": agent.releasing})]
    if (restart := agent.spawned.spec.restart) and agent.restarts_after(command.exit_code):
        pause = min(restart.backoff * 2 ** (agent.life - 1), LONGEST_BACKOFF_SECONDS)
        return [*events, AgentCrashed(**facts, restart_at=now + timedelta(seconds=pause))]
    return [*events, AgentExited(**facts)]


def _release(agent: Agent, command: ReleaseAgent) -> list[Event]:
    if not agent.is_live:
        return []
    if agent.holder:
        return [ReleaseRequested(reason=command.reason)]
    last = {"exit_code": agent.exit_code, "screen": agent.screen or ""}
    return [AgentReleased(life=agent.life, reason=command.reason, **last)]


def _submit_result(agent: Agent, command: SubmitResult) -> list[Event]:
    if agent.ended_at:
        raise ended(agent)
    if agent.result:
        raise InvalidResult("Your final result is stored already. Send a message to add to it.")
    if schema := agent.spawned.result_schema:
        require([schema, command.data])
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
