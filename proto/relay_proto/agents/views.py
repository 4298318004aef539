"""What callers are told of agents."""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict

from relay_proto.agents.values import AgentStatus, TerminalSize, TurnStatus
from relay_proto.model import Model
from relay_proto.spend import SpendTotal

AgentWaitCondition = Literal["ready", "idle", "result", "exit"]


class AgentSummary(SpendTotal):
    id: str
    workspace: str
    name: str
    cli: str
    runtime: Literal["pty", "headless", "guest"]
    model: str | None = None
    status: AgentStatus
    parent: str | None = None
    exit_code: int | None = None
    spawned_at: datetime
    ended_at: datetime | None = None


class SubmittedResult(Model):
    data: Any
    final: bool = True
    metadata: dict[str, Any] | None = None


class AgentView(AgentSummary):
    version: int
    """How many events it has. Of two views, the one with more is the newer."""
    cwd: str | None = None
    branch: str | None = None
    restarts: int = 0
    task_state: str | None = None
    reason: str | None = None
    """Why it is blocked, or has ended."""
    screen: str | None = None
    """While it is blocked, and once it has ended."""
    result: SubmittedResult | None = None
    """The final one."""
    reached: bool | None = None
    """Whether what the request waited for has come about."""


class AgentPage(Model):
    agents: list[AgentSummary]
    next_cursor: str | None = None


class NewGuest(Model):
    agent: AgentView
    token: str


class TurnView(SpendTotal):
    status: TurnStatus
    input: str | None = None
    reply: str | None = None
    error: str | None = None
    started_at: datetime
    ended_at: datetime


class TurnPage(Model):
    turns: list[TurnView]
    next_cursor: str | None = None


class ScreenView(Model):
    text: str


class TerminalChunk(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes
    """Output since the offset. With none, or one too old, what draws the whole screen anew."""
    next_offset: int
    size: TerminalSize


class ClientLeaseView(Model):
    seconds: float
    """Renew it three times in this span."""


class PendingReview(Model):
    id: str
    data: str
    """The result, as JSON text."""


class NextReview(Model):
    review: PendingReview | None = None
