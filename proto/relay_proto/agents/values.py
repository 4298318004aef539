"""The statuses, options and other values that the commands, events and views of agents share."""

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

AGENT = "agent"
ROSTER = "roster"
"""The category of each workspace's roster, which has the names of its live agents."""
DEFAULT_CHANNEL = "general"
CLIENT_LEASE_PREFIX = "keeper:"
"""The prefix of a client lease's holder id. Stored events call a client lease a "keeper"."""
AGENT_ID = re.compile("[0-9a-f]{16}")
STEP_WAITS_FOR_LIMIT = "Its step waits for a usage limit to reset, and then gets its messages."
"""The reason for releasing a step's agent while the step waits for a usage limit to reset.

Senders are told this reason, so that they do not send their messages again.
"""
ME = "me"
"""In a route, stands for the agent whose token the request has."""
REVIEW_SECONDS = 20
"""How long an agent's result waits for a verdict from the program that spawned the agent.

After this time the result is accepted, because the program may have ended.
"""

AgentRuntime = Literal["pty", "headless"]
AgentActivity = Literal["starting", "idle", "busy", "blocked"]
AgentEndStatus = Literal["exited", "released"]
AgentStatus = Literal[AgentActivity, AgentEndStatus]
TurnStatus = Literal["completed", "interrupted", "failed"]


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"Not a regular expression: {error}.") from None
    return pattern


def _normalize_channel(channel: object) -> object:
    return channel.removeprefix("#").lower() if isinstance(channel, str) else channel


RegexText = Annotated[Text, AfterValidator(_check_regex)]
ChannelName = Annotated[Name, BeforeValidator(_normalize_channel)]
"""A channel's name, which is kept in lower case and without its `#`."""


class Harness(InputModel):
    """How to drive a program that Relay does not know. Headless, the program must speak ACP."""

    command: CommandLine = Field(min_length=1)
    """The program and its arguments."""
    env: dict[VariableName, Text] = {}
    """More environment variables for the program."""
    runtime: AgentRuntime = "pty"
    """`pty`, or `headless` for a program that speaks ACP."""
    ready: RegexText | None = None
    """Matches the screen when the program waits for input. Without it, 300 ms of quiet count."""
    blocked: RegexText | None = None
    """Matches the screen while a dialog shows. Nothing is typed then."""
    interrupt: Annotated[Text, Field(max_length=100)] | None = None
    """The keys that end a turn. By default Ctrl-C, if the program reads that as a key."""


class RestartPolicy(InputModel):
    """How an agent is brought back after a crash, with its conversation and its messages."""

    max: Annotated[int, Field(ge=0, le=1000)] = 3
    """How often it is restarted at most."""
    backoff: Delay = 2
    """Seconds before the first restart. Each later one waits twice as long, up to five minutes."""


class AgentWorktree(InputModel):
    """A git worktree for an agent to work in."""

    repo: PathText | None = None
    """A folder in the repository."""
    key: Label | None = None
    """Agents of a workspace with the same repo and key share one. By default each has its own."""


class AgentSeat(Model):
    """The seat of an agent on autopilot. The agent's token opens that seat, and nothing else."""

    relay_id: str
    seat: BuilderSeat


class TerminalSize(Model):
    """The size of an agent's terminal, in characters."""

    rows: Annotated[int, Field(ge=2, le=500)] = 40
    columns: Annotated[int, Field(ge=10, le=1000)] = 120


class AgentSpec(InputModel):
    """What to run as an agent. The log keeps this, so it holds no secret."""

    cli: PathText = Field(min_length=1, max_length=4096)
    """A vendor, a named harness, or any executable."""
    runtime: AgentRuntime | None = None
    """`pty` or `headless`. By default the harness's, or `pty`."""
    model: Label | None = None
    """The model, as the CLI names it."""
    args: Texts = ()
    """More arguments for the CLI."""
    cwd: PathText | None = Field(default=None, max_length=4096)
    """The agent's directory. By default, a fresh folder on the spawner."""
    channels: tuple[ChannelName, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)
    """The channels that the agent joins."""
    skip_relay_prompt: bool = False
    """Leaves out Relay's instructions and tools."""
    billing: Billing = "subscription"
    permission_mode: PermissionMode | None = None
    """What the model may do. By default, the vendor's own settings apply."""
    trust_cwd: bool = False
    """Says yes if the CLI asks whether to trust the folder."""
    restart: RestartPolicy | None = None
    worktree: AgentWorktree | None = None
    pool: Pool = DEFAULT_POOL
    """The pool of spawners that may host the agent."""
    detached: bool = False
    """The agent outlives the agent that spawned it."""


class AgentEnvironment(Model):
    """The part of a spawn that may hold secrets. It is sealed, and deleted when the agent ends."""

    base_env: dict[VariableName, Text] | None = None
    """The caller's environment, in place of the spawner's. A vendor gets what is allowed of it."""
    env: dict[VariableName, Text] = {}
    """The agent's own variables. The billing rules still apply."""
    env_allow: tuple[VariableName, ...] = ()
    """More of the caller's variables that a vendor's CLI may see."""
    harnesses: dict[Name, Harness] = {}
    """The programs that `cli` may name, by name."""


class ReviewVerdict(InputModel):
    """What the program that spawned an agent says of one of its results."""

    id: str = Field(max_length=64)
    """The id of the review."""
    faults: tuple[Fault, ...] = Field(default=(), max_length=100)
    """The faults, which go back to the agent. With none, the result is accepted."""


def agent_stream(workspace: str, agent_id: str) -> Stream:
    """Return the stream of an agent."""
    return Stream(AGENT, agent_id, workspace)


def roster_stream(workspace: str) -> Stream:
    """Return the stream of a workspace's roster."""
    return Stream(ROSTER, workspace, workspace)


def client_lease_holder(keeper_id: str) -> str:
    """Return the holder id of a client lease, which a program renews to keep its agents alive."""
    return CLIENT_LEASE_PREFIX + keeper_id
