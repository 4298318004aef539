"""Applies each event to an agent's state."""

from datetime import datetime

from relay_domain.agents.state import AgentState
from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentCrashed,
    AgentIdle,
    AgentLeaseReplaced,
    AgentReady,
    AgentReleased,
    AgentReminded,
    AgentSpawned,
    AgentStarted,
    ConversationBegan,
    IncarnationEnded,
    ReleaseRequested,
    ResultSubmitted,
    TaskStateChanged,
    TurnEnded,
)
from relay_proto.spend import sum_by_model
from relay_proto.streams import Event


def evolve(agent: AgentState | None, event: Event, at: datetime) -> AgentState:
    """Apply an event to the agent in place, and return the agent."""
    if isinstance(event, AgentSpawned):
        agent = AgentState(event, at, task_state="queued" if event.task else None)
        agent.conversation_id = event.conversation_id
    assert agent
    agent.version += 1
    match event:
        case AgentStarted():
            agent.incarnation = event.life
            agent.node = event.node
            agent.holder = event.holder
            agent.restart_at = None
            agent.exit_code = None
        case AgentLeaseReplaced():
            agent.holder = event.holder
        case ReleaseRequested():
            agent.releasing = event.reason
        case IncarnationEnded():
            _end_incarnation(agent, event, at)
        case AgentReady() | AgentIdle() | AgentBusy():
            agent.status = "busy" if isinstance(event, AgentBusy) else "idle"
            agent.was_ready = True
            agent.reason = None
            agent.screen = None
        case AgentBlocked():
            agent.status = "blocked"
            agent.reason = event.reason
            agent.screen = event.screen
        case _:
            _track_work(agent, event)
    _track_turn(agent, event, at)
    return agent


def _track_turn(agent: AgentState, event: Event, at: datetime) -> None:
    """Track the start, spend and error of the current turn, and any usage limit."""
    match event:
        case AgentBusy():
            agent.turn_began_at = agent.turn_began_at or at
            agent.turn_spend = event.spend or agent.turn_spend
            agent.turn_error = None
            agent.waits_for_limit = False
        case TurnEnded():
            agent.turn_began_at = None
            agent.turn_spend = ()
            agent.turn_error = event.error if event.status == "failed" else None
            agent.unanswered = event.input if event.status == "failed" else None
        case AgentIdle() | IncarnationEnded():
            agent.turn_began_at = None
            agent.turn_spend = ()
        case AgentReminded():
            agent.turn_error = None
        case AgentBlocked(resets_at=datetime() as resets_at):
            agent.waits_for_limit = True
            agent.limit_resets_at = resets_at
            agent.turn_error = None


def _track_work(agent: AgentState, event: Event) -> None:
    """Track the agent's conversation, task, spend and result."""
    match event:
        case ConversationBegan():
            agent.conversation_id = event.conversation_id
        case TaskStateChanged():
            agent.task_state = event.state
        case TurnEnded():
            agent.spend = sum_by_model([*agent.spend, *event.spend])
        case AgentReminded():
            agent.reminded = True
        case ResultSubmitted(final=True):
            agent.result = event


def _end_incarnation(agent: AgentState, event: IncarnationEnded, at: datetime) -> None:
    agent.holder = None
    agent.restart_at = None
    agent.exit_code = event.exit_code
    agent.reason = event.reason
    agent.screen = event.screen
    if isinstance(event, AgentCrashed):
        agent.status = "starting"
        agent.was_ready = False
        agent.restart_at = event.restart_at
    else:
        agent.status = "released" if isinstance(event, AgentReleased) else "exited"
        agent.ended_at = at
