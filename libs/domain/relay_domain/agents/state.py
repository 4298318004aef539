"""An agent's state, and how each event changes it."""

from dataclasses import dataclass, field
from datetime import datetime

from relay_proto.agents.events import (
    AgentBlocked,
    AgentBusy,
    AgentCrashed,
    AgentIdle,
    AgentKept,
    AgentReady,
    AgentReleased,
    AgentReminded,
    AgentSpawned,
    AgentStarted,
    ConversationBegan,
    LifeEnded,
    ReleaseRequested,
    ResultSubmitted,
    TaskMoved,
    TurnEnded,
)
from relay_proto.agents.values import AgentStatus
from relay_proto.content import Content
from relay_proto.spend import Spend, by_model
from relay_proto.streams import Event


@dataclass
class Agent:
    spawned: AgentSpawned
    spawned_at: datetime
    version: int = 0
    status: AgentStatus = "starting"
    life: int = 0
    node: str | None = None
    holder: str | None = None
    """Set while it has a process."""
    was_ready: bool = False
    conversation_id: str | None = None
    task_state: str | None = None
    reminded: bool = False
    result: ResultSubmitted | None = None
    spend: list[Spend] = field(default_factory=list)
    """Of the turns that have ended."""
    turn_began_at: datetime | None = None
    """Set while a turn is under way."""
    turn_spend: tuple[Spend, ...] = ()
    turn_error: str | None = None
    """Why the last turn failed, until the agent is given something new."""
    unanswered: Content | None = None
    """The input of the last turn, if that failed."""
    waits_for_limit: bool = False
    limit_resets_at: datetime | None = None
    """Of the last usage limit that it met."""
    releasing: str | None = None
    restart_at: datetime | None = None
    ended_at: datetime | None = None
    exit_code: int | None = None
    reason: str | None = None
    screen: str | None = None

    @property
    def name(self) -> str:
        return self.spawned.name

    @property
    def is_live(self) -> bool:
        return not (self.ended_at or self.releasing)

    @property
    def spend_so_far(self) -> list[Spend]:
        """With that of the turn under way."""
        return [*self.spend, *self.turn_spend]

    def restarts_after(self, exit_code: int | None) -> bool:
        restart = self.spawned.spec.restart
        return bool(restart and self.life <= restart.max and exit_code != 0 and self.is_live)


def evolve(agent: Agent | None, event: Event, at: datetime) -> Agent:
    if isinstance(event, AgentSpawned):
        agent = Agent(event, at, task_state="queued" if event.task else None)
        agent.conversation_id = event.conversation_id
    assert agent
    agent.version += 1
    match event:
        case AgentStarted():
            agent.life, agent.node, agent.holder = event.life, event.node, event.holder
            agent.restart_at = agent.exit_code = None
        case AgentKept():
            agent.holder = event.holder
        case ReleaseRequested():
            agent.releasing = event.reason
        case LifeEnded():
            _end_life(agent, event, at)
        case AgentReady() | AgentIdle() | AgentBusy():
            agent.status = "busy" if isinstance(event, AgentBusy) else "idle"
            agent.was_ready, agent.reason, agent.screen = True, None, None
        case AgentBlocked():
            agent.status, agent.reason, agent.screen = "blocked", event.reason, event.screen
        case _:
            _note_work(agent, event)
    _follow_turn(agent, event, at)
    return agent


def _follow_turn(agent: Agent, event: Event, at: datetime) -> None:
    match event:
        case AgentBusy():
            agent.turn_began_at = agent.turn_began_at or at
            agent.turn_spend = event.spend or agent.turn_spend
            agent.turn_error, agent.waits_for_limit = None, False
        case TurnEnded():
            agent.turn_began_at, agent.turn_spend = None, ()
            agent.turn_error = event.error if event.status == "failed" else None
            agent.unanswered = event.input if event.status == "failed" else None
        case AgentIdle() | LifeEnded():
            agent.turn_began_at, agent.turn_spend = None, ()
        case AgentReminded():
            agent.turn_error = None
        case AgentBlocked(resets_at=datetime() as resets_at):
            agent.waits_for_limit, agent.limit_resets_at = True, resets_at
            agent.turn_error = None


def _note_work(agent: Agent, event: Event) -> None:
    match event:
        case ConversationBegan():
            agent.conversation_id = event.conversation_id
        case TaskMoved():
            agent.task_state = event.state
        case TurnEnded():
            agent.spend = by_model([*agent.spend, *event.spend])
        case AgentReminded():
            agent.reminded = True
        case ResultSubmitted(final=True):
            agent.result = event


def _end_life(agent: Agent, event: LifeEnded, at: datetime) -> None:
    agent.holder = agent.restart_at = None
    agent.exit_code, agent.reason, agent.screen = event.exit_code, event.reason, event.screen
    if isinstance(event, AgentCrashed):
        agent.status, agent.was_ready, agent.restart_at = "starting", False, event.restart_at
    else:
        agent.status = "released" if isinstance(event, AgentReleased) else "exited"
        agent.ended_at = at
