"""An agent's state, and how each event changes it."""

from dataclasses import dataclass, field
from datetime import datetime

from relay_proto.agents.events import AgentSpawned, ResultSubmitted
from relay_proto.agents.values import AgentStatus
from relay_proto.agents.views import AgentView, AgentWaitCondition, SubmittedResult
from relay_proto.content import Content
from relay_proto.spend import Spend, SpendTotal
from relay_proto.streams import Stream


@dataclass
class AgentState:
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


def agent_view(stream: Stream, agent: AgentState) -> AgentView:
    spawned, result = agent.spawned, agent.result
    return AgentView(
        **vars(SpendTotal.of(agent.spend)),
        id=stream.id,
        workspace=stream.workspace,
        name=agent.name,
        cli=spawned.spec.cli,
        runtime=spawned.spec.runtime or "guest",
        model=spawned.spec.model,
        status=agent.status,
        parent=spawned.parent,
        exit_code=agent.exit_code,
        spawned_at=agent.spawned_at,
        ended_at=agent.ended_at,
        version=agent.version,
        cwd=spawned.spec.cwd,
        branch=spawned.branch,
        restarts=max(agent.life - 1, 0),
        task_state=agent.task_state,
        reason=agent.reason,
        screen=agent.screen,
        result=SubmittedResult(
            data=result.data.value, metadata=result.metadata.value if result.metadata else None
        )
        if result
        else None,
    )


def has_reached(agent: AgentState, awaited: AgentWaitCondition) -> bool:
    """Whether mail is waiting, which `idle` also rules out, only the router knows."""
    match awaited:
        case "ready":
            return agent.was_ready
        case "idle":
            return agent.status == "idle" and agent.task_state not in ("queued", "injected")
        case "result":
            return agent.result is not None
        case "exit":
            return agent.ended_at is not None
