"""What happens to agents. A life is one process: a restart begins the next."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from relay_proto.agents.values import AGENT, AgentSeat, AgentSpec, TurnStatus
from relay_proto.content import Content
from relay_proto.runs.values import ValidatorsRef
from relay_proto.spend import Spend
from relay_proto.streams import Event
from relay_proto.traces import root_span


class AgentSpawned(Event):
    type = "relay.agent.spawned"
    name: str
    spec: AgentSpec
    """With its `runtime` and `cwd` settled."""
    guest: bool = False
    """The user started it, so Relay has no process for it."""
    task: Content | None = None
    result_schema: Content | None = None
    reviewed: bool = False
    """The program that spawned it judges each result before that is stored."""
    result_validators: ValidatorsRef | None = None
    """Of the output of the `agent` step that spawned it."""
    parent: str | None = None
    spawned_by: str
    """The name of its parent, or `user`."""
    keeper: str | None = None
    """The lease with which it ends."""
    seat: AgentSeat | None = None
    conversation_id: str | None = None
    """The conversation that it goes on with, from an earlier attempt of its step."""
    branch: str | None = None
    """Of its worktree."""
    nonce: str
    """Its token is derived from this and the stack's key."""
    traceparent: str | None = None

    def span(self, agent_id: str) -> str:
        """The `traceparent` of what the agent starts."""
        return root_span(self.traceparent, AGENT, agent_id).traceparent

    def contents(self) -> Sequence[Content | None]:
        return self.task, self.result_schema


class AgentStarted(Event):
    type = "relay.agent.started"
    life: int
    node: str
    holder: str


class AgentLeaseReplaced(Event):
    """Its spawner's lease ended, but the spawner and the process had not."""

    type = "relay.agent.kept"
    holder: str


class AgentReady(Event):
    """This life takes input for the first time. It is idle."""

    type = "relay.agent.ready"


class AgentBusy(Event):
    """It is repeated during a turn, each time that the turn has spent more."""

    type = "relay.agent.busy"
    spend: tuple[Spend, ...] = ()
    """Of the turn so far. The turn's end has its whole spend."""


class AgentIdle(Event):
    type = "relay.agent.idle"


class AgentBlocked(Event):
    type = "relay.agent.blocked"
    reason: str
    screen: str
    resets_at: datetime | None = None
    """When it goes on, if it waits for a usage limit."""


class ConversationBegan(Event):
    type = "relay.agent.conversation_began"
    conversation_id: str


class TaskStateChanged(Event):
    """`injected` is stored before the task is typed, so that it is never typed twice."""

    type = "relay.agent.task_moved"
    state: Literal["queued", "injected", "confirmed", "unconfirmed"]


class TurnEnded(Event):
    type = "relay.agent.turn_ended"
    status: TurnStatus
    input: Content | None = None
    reply: Content | None = None
    error: str | None = None
    spend: tuple[Spend, ...] = ()
    started_at: datetime

    def contents(self) -> Sequence[Content | None]:
        return self.input, self.reply


class AgentReminded(Event):
    type = "relay.agent.reminded"


class ResultSubmitted(Event):
    type = "relay.agent.result_submitted"
    data: Content
    final: bool
    metadata: Content | None = None

    def contents(self) -> Sequence[Content | None]:
        return self.data, self.metadata


class ReleaseRequested(Event):
    type = "relay.agent.release_requested"
    reason: str


class IncarnationEnded(Event):
    """The base of the three ways in which a process ends."""

    type = "relay.agent.life_ended"
    life: int
    exit_code: int | None = None
    reason: str
    screen: str = ""


class AgentCrashed(IncarnationEnded):
    type = "relay.agent.crashed"
    restart_at: datetime


class AgentExited(IncarnationEnded):
    type = "relay.agent.exited"


class AgentReleased(IncarnationEnded):
    type = "relay.agent.released"


class NameAssigned(Event):
    type = "relay.roster.name_given"
    agent_id: str
    name: str
    channels: tuple[str, ...]
    parent: str | None = None
    detached: bool = False


class NameFreed(Event):
    type = "relay.roster.name_freed"
    agent_id: str
