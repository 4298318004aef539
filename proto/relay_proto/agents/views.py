"""What callers are told of agents, their turns and their terminals."""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict

from relay_proto.agents.values import AgentStatus, TerminalSize, TurnStatus
from relay_proto.model import Model
from relay_proto.spend import SpendTotal

AgentWaitCondition = Literal["ready", "idle", "result", "exit"]


class AgentSummary(SpendTotal):
    """One agent in a list of agents, with what it has cost."""

    id: str
    """The agent's id. Unlike its name, no later agent gets it."""
    workspace: str
    """The workspace that the agent is in."""
    name: str
    """The name to which messages are sent."""
    cli: str
    """The vendor, the harness or the executable."""
    runtime: Literal["pty", "headless", "guest"]
    """How Relay drives it. Relay has no process for a `guest`."""
    model: str | None = None
    """The model that it was spawned with."""
    status: AgentStatus
    """What it is doing, or how it has ended."""
    parent: str | None = None
    """The id of the agent that spawned it."""
    exit_code: int | None = None
    """The exit code of its process, once it has ended."""
    spawned_at: datetime
    """When it was spawned."""
    ended_at: datetime | None = None
    """When it ended, if it has."""


class SubmittedResult(Model):
    """A result that an agent has submitted."""

    data: Any
    """The result, as a JSON value."""
    final: bool = True
    """Whether this is the agent's last word, and no report of progress."""
    metadata: dict[str, Any] | None = None
    """Whatever the agent has added, outside the schema."""


class AgentView(AgentSummary):
    """All that is known of one agent."""

    version: int
    """How many events the agent has. Of two views, the one with more is the newer."""
    cwd: str | None = None
    """The directory that it runs in."""
    branch: str | None = None
    """The branch of its worktree."""
    restarts: int = 0
    """How often it has been restarted."""
    task_state: str | None = None
    """How far the delivery of its task is, as for a message."""
    reason: str | None = None
    """Why it is blocked, or has ended."""
    screen: str | None = None
    """What its screen shows, while it is blocked and once it has ended."""
    result: SubmittedResult | None = None
    """Its final result, once it has submitted one."""
    reached: bool | None = None
    """Whether what the request waited for has come about."""


class AgentPage(Model):
    """A page of agents. Send `next_cursor` to get the next page."""

    agents: list[AgentSummary]
    next_cursor: str | None = None


class NewGuest(Model):
    """A new guest, and the token with which it reaches Relay."""

    agent: AgentView
    token: str


class TurnView(SpendTotal):
    """One turn of an agent, with what it cost."""

    status: TurnStatus
    """How the turn ended."""
    input: str | None = None
    """The prompt that began it, if Relay knows that."""
    reply: str | None = None
    """The agent's reply, if Relay knows that."""
    error: str | None = None
    """Why it failed."""
    started_at: datetime
    """When it began."""
    ended_at: datetime
    """When it ended."""


class TurnPage(Model):
    """A page of an agent's turns. Send `next_cursor` to get the next page."""

    turns: list[TurnView]
    next_cursor: str | None = None


class ScreenView(Model):
    """What an agent's screen shows, as text."""

    text: str


class TerminalChunk(Model):
    """A piece of an agent's terminal output."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes
    """The output since the offset. With no offset, or one too old, it redraws the screen."""
    next_offset: int
    size: TerminalSize


class ClientLeaseView(Model):
    """A client lease that was taken or renewed."""

    seconds: float
    """How long the lease lasts. Renew it three times in this span."""


class PendingReview(Model):
    """A result that waits for the verdict of the program that spawned its agent."""

    id: str
    data: str
    """The result, as JSON text."""


class NextReview(Model):
    """The next result that needs a verdict, if one came in time."""

    review: PendingReview | None = None
