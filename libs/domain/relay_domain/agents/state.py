"""The state of an agent, and the view of it that callers see."""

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
    """Everything that is known of an agent, across all its incarnations."""

    spawned: AgentSpawned
    spawned_at: datetime
    version: int = 0
    status: AgentStatus = "starting"
    incarnation: int = 0
    """The number of the latest incarnation, counted from 1. Events store it as `life`."""
    node: str | None = None
    """The id of the spawner that last hosted the agent."""
    holder: str | None = None
    """The lease under which the agent's process runs. None while it has no process."""
    was_ready: bool = False
    conversation_id: str | None = None
    task_state: str | None = None
    """The delivery state of the agent's first prompt, if it has one."""
    reminded: bool = False
    """Whether the agent has been reminded to submit its result."""
    result: ResultSubmitted | None = None
    spend: list[Spend] = field(default_factory=list)
    """The spend of the turns that have ended."""
    turn_began_at: datetime | None = None
    """When the current turn began. None between turns."""
    turn_spend: tuple[Spend, ...] = ()
    turn_error: str | None = None
    """Why the last turn failed. Cleared when the agent is given new input."""
    unanswered: Content | None = None
    """The input of the last turn, if that turn failed."""
    waits_for_limit: bool = False
    limit_resets_at: datetime | None = None
    """When the last usage limit that the agent met resets."""
    releasing: str | None = None
    """The reason for the agent's release, once that has been requested."""
    restart_at: datetime | None = None
    """When the next incarnation is due, after a crash."""
    ended_at: datetime | None = None
    exit_code: int | None = None
    reason: str | None = None
    screen: str | None = None

    @property
    def name(self) -> str:
        return self.spawned.name

    @property
    def is_live(self) -> bool:
        """Whether the agent has not ended and is not being released."""
        return not (self.ended_at or self.releasing)

    @property
    def spend_so_far(self) -> list[Spend]:
        """The spend of the ended turns and of the current turn."""
        return [*self.spend, *self.turn_spend]

    def restarts_after(self, exit_code: int | None) -> bool:
        """Return whether the agent is restarted if its process ends with this exit code."""
        restart = self.spawned.spec.restart
        return bool(restart and self.incarnation <= restart.max and exit_code != 0 and self.is_live)


def agent_view(stream: Stream, agent: AgentState) -> AgentView:
    """Return the agent as callers see it."""
    spawned = agent.spawned
    result = None
    if agent.result:
        metadata = agent.result.metadata.value if agent.result.metadata else None
        result = SubmittedResult(data=agent.result.data.value, metadata=metadata)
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
        restarts=max(agent.incarnation - 1, 0),
        task_state=agent.task_state,
        reason=agent.reason,
        screen=agent.screen,
        result=result,
    )


def has_reached(agent: AgentState, awaited: AgentWaitCondition) -> bool:
    """Return whether the agent has reached the condition that a caller waits for.

    `idle` also requires an empty mailbox, which only the router knows, so the caller checks that.
    """
    match awaited:
        case "ready":
            return agent.was_ready
        case "idle":
            return agent.status == "idle" and agent.task_state not in ("queued", "injected")
        case "result":
            return agent.result is not None
        case "exit":
            return agent.ended_at is not None
