"""The events of an agent's stream, and at the end those of a workspace's roster.

An incarnation is one process of an agent, and a restart begins the next. Stored names call it a
`life`.
"""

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
    """An agent was spawned. Its process has not started yet."""

    type = "relay.agent.spawned"
    name: str
    spec: AgentSpec
    """What to run, with its `runtime` and `cwd` settled."""
    guest: bool = False
    """The user started the agent, so Relay has no process for it."""
    task: Content | None = None
    result_schema: Content | None = None
    reviewed: bool = False
    """The program that spawned the agent judges each result before that is stored."""
    result_validators: ValidatorsRef | None = None
    """The validators of the output of the `agent` step that spawned it."""
    parent: str | None = None
    spawned_by: str
    """The name of its parent, or `user`."""
    keeper: str | None = None
    """The id of the lease whose end also ends the agent.

    This is a client lease or, for a step's agent, the lease of its spawner. A child agent inherits
    the lease of its parent.
    """
    seat: AgentSeat | None = None
    conversation_id: str | None = None
    """The conversation that it goes on with, from an earlier attempt of its step."""
    branch: str | None = None
    """The branch of its worktree."""
    nonce: str
    """Its token is derived from this and the stack's key."""
    traceparent: str | None = None

    def span(self, agent_id: str) -> str:
        """Return the `traceparent` of what the agent starts."""
        return root_span(self.traceparent, AGENT, agent_id).traceparent

    def contents(self) -> Sequence[Content | None]:
        return self.task, self.result_schema


class AgentStarted(Event):
    """An incarnation has started on the spawner `node`, under the lease `holder`."""

    type = "relay.agent.started"
    life: int
    """The number of the incarnation."""
    node: str
    holder: str


class AgentLeaseReplaced(Event):
    """The agent has a new lease: the old one ended, but its spawner and its process had not."""

    type = "relay.agent.kept"
    holder: str


class AgentReady(Event):
    """This incarnation takes input for the first time. The agent is idle."""

    type = "relay.agent.ready"


class AgentBusy(Event):
    """The agent is in a turn. The event is repeated each time that the turn has spent more."""

    type = "relay.agent.busy"
    spend: tuple[Spend, ...] = ()
    """What the turn has spent so far. The turn's end has its whole spend."""


class AgentIdle(Event):
    """The agent waits for input."""

    type = "relay.agent.idle"


class AgentBlocked(Event):
    """The agent cannot take input, as at a dialog or a usage limit."""

    type = "relay.agent.blocked"
    reason: str
    screen: str
    resets_at: datetime | None = None
    """When the agent goes on, if it waits for a usage limit."""


class ConversationBegan(Event):
    """The vendor has named the agent's conversation, which a restart resumes."""

    type = "relay.agent.conversation_began"
    conversation_id: str


class TaskStateChanged(Event):
    """The delivery of the agent's task has moved on.

    `injected` is stored before the task is typed, so that it is never typed twice.
    """

    type = "relay.agent.task_moved"
    state: Literal["queued", "injected", "confirmed", "unconfirmed"]


class TurnEnded(Event):
    """One of the agent's turns has ended."""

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
    """The agent went idle with no result, and was reminded of it."""

    type = "relay.agent.reminded"


class ResultSubmitted(Event):
    """The agent has submitted a result that fits its schema."""

    type = "relay.agent.result_submitted"
    data: Content
    final: bool
    metadata: Content | None = None

    def contents(self) -> Sequence[Content | None]:
        return self.data, self.metadata


class ReleaseRequested(Event):
    """The agent is to be released. Its process may still be running."""

    type = "relay.agent.release_requested"
    reason: str


class IncarnationEnded(Event):
    """The base of the three ways in which an agent's process ends."""

    type = "relay.agent.life_ended"
    life: int
    """The number of the incarnation."""
    exit_code: int | None = None
    reason: str
    screen: str = ""


class AgentCrashed(IncarnationEnded):
    """The agent's process has ended, and will be restarted."""

    type = "relay.agent.crashed"
    restart_at: datetime


class AgentExited(IncarnationEnded):
    """The agent's process has ended, and will not be restarted."""

    type = "relay.agent.exited"


class AgentReleased(IncarnationEnded):
    """The agent has ended because it was released."""

    type = "relay.agent.released"


class NameAssigned(Event):
    """A live agent has taken a name in its workspace."""

    type = "relay.roster.name_given"
    agent_id: str
    name: str
    channels: tuple[str, ...]
    parent: str | None = None
    detached: bool = False


class NameFreed(Event):
    """An agent's name is free for another."""

    type = "relay.roster.name_freed"
    agent_id: str
