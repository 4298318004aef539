"""The words that agents' commands, events and views share."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from relay_proto.faults import Fault
from relay_proto.fields import (
    DEFAULT_POOL,
    Billing,
    CommandLine,
    Delay,
    InputModel,
    Label,
    Name,
    PathText,
    PermissionMode,
    Pool,
    Text,
    Texts,
    VariableName,
)
from relay_proto.model import Model
from relay_proto.planrelay.values import BuilderSeat
from relay_proto.streams import Stream

AGENT, ROSTER = "agent", "roster"
DEFAULT_CHANNEL = "general"
CLIENT_LEASE_PREFIX = "keeper:"
AGENT_ID = re.compile("[0-9a-f]{16}")
STEP_WAITS_FOR_LIMIT = "Its step waits for a usage limit to reset, and then gets its messages."
"""The reason of a release. Senders are told, so that they do not send their messages again."""
ME = "me"
"""In a route, the agent whose token it is."""

AgentRuntime = Literal["pty", "headless"]
AgentActivity = Literal["starting", "idle", "busy", "blocked"]
AgentEndStatus = Literal["exited", "released"]
AgentStatus = Literal[AgentActivity, AgentEndStatus]
TurnStatus = Literal["completed", "interrupted", "failed"]


def _is_a_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"Not a regular expression: {error}.") from None
    return pattern


def _bare(channel: object) -> object:
    return channel.removeprefix("#").lower() if isinstance(channel, str) else channel


RegexText = Annotated[Text, AfterValidator(_is_a_pattern)]
ChannelName = Annotated[Name, BeforeValidator(_bare)]
"""Kept in lower case, without its `#`."""


class Harness(InputModel):
    """A program under a name of the user's. Headless, it must speak ACP."""

    command: CommandLine = Field(min_length=1)
    env: dict[VariableName, Text] = {}
    runtime: AgentRuntime = "pty"
    ready: RegexText | None = None
    """Matches the screen when it waits for input. Without it, 300 ms of quiet say so."""
    blocked: RegexText | None = None
    """Matches the screen while a dialog shows. Nothing is typed then."""
    interrupt: Annotated[Text, Field(max_length=100)] | None = None
    """The keys that end a turn. By default Ctrl-C, if the program reads that as a key."""


class RestartPolicy(InputModel):
    max: Annotated[int, Field(ge=0, le=1000)] = 3
    backoff: Delay = 2
    """Seconds before the first restart. Each later one waits twice as long, up to five minutes."""


class AgentWorktree(InputModel):
    repo: PathText | None = None
    key: Label | None = None
    """Agents of a workspace with the same repo and key share one. By default each has its own."""


class AgentSeat(Model):
    """Where an agent on autopilot sits. Its token opens that seat, and nothing else."""

    relay_id: str
    seat: BuilderSeat


class TerminalSize(Model):
    rows: Annotated[int, Field(ge=2, le=500)] = 40
    columns: Annotated[int, Field(ge=10, le=1000)] = 120


def agent_stream(workspace: str, agent_id: str) -> Stream:
    return Stream(AGENT, agent_id, workspace)


def roster_stream(workspace: str) -> Stream:
    return Stream(ROSTER, workspace, workspace)


def client_lease_holder(keeper_id: str) -> str:
    """The lease of a program whose agents end with it."""
    return CLIENT_LEASE_PREFIX + keeper_id


class AgentSpec(InputModel):
    """It holds no secret."""

    cli: PathText = Field(min_length=1, max_length=4096)
    """A vendor, a named harness, or any executable."""
    runtime: AgentRuntime | None = None
    """By default the harness's, or `pty`."""
    model: Label | None = None
    args: Texts = ()
    cwd: PathText | None = Field(default=None, max_length=4096)
    """By default, a fresh folder on the spawner."""
    channels: tuple[ChannelName, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)
    skip_relay_prompt: bool = False
    billing: Billing = "subscription"
    permission_mode: PermissionMode | None = None
    """By default, the vendor's own settings apply."""
    trust_cwd: bool = False
    restart: RestartPolicy | None = None
    worktree: AgentWorktree | None = None
    pool: Pool = DEFAULT_POOL
    detached: bool = False
    """It outlives the agent that spawned it."""


class AgentEnvironment(Model):
    """What may hold secrets. It is sealed, and deleted when the agent ends."""

    base_env: dict[VariableName, Text] | None = None
    """The caller's environment, in place of the spawner's. A vendor gets what is allowed of it."""
    env: dict[VariableName, Text] = {}
    """The agent's own. The billing rules still apply."""
    env_allow: tuple[VariableName, ...] = ()
    harnesses: dict[Name, Harness] = {}


REVIEW_SECONDS = 20
"""How long a result waits for its verdict. The program may have ended, so it is then accepted."""


class ReviewVerdict(InputModel):
    id: str = Field(max_length=64)
    """Of the review."""
    faults: tuple[Fault, ...] = Field(default=(), max_length=100)
    """They go back to the agent. With none, the result is accepted."""
