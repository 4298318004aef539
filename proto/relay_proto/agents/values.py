"""The words that agents' commands, events and views share."""

import re
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from relay_proto.fields import (
    Definition,
    Delay,
    Label,
    Name,
    PathText,
    Text,
    VariableName,
    Words,
)
from relay_proto.model import Model
from relay_proto.planrelay.values import BuilderSeat, Vendor
from relay_proto.streams import Stream

AGENT, ROSTER = "agent", "roster"
VENDORS: tuple[str, ...] = get_args(Vendor)
DEFAULT_CHANNEL = "general"
KEEPER_PREFIX = "keeper:"
AGENT_ID = re.compile("[0-9a-f]{16}")
STEP_WAITS_FOR_LIMIT = "Its step waits for a usage limit to reset, and then gets its messages."
"""The reason of a release. Senders are told, so that they do not send their messages again."""
ME = "me"
"""In a route, the agent whose token it is."""

AgentRuntime = Literal["pty", "headless"]
Activity = Literal["starting", "idle", "busy", "blocked"]
Ending = Literal["exited", "released"]
AgentStatus = Literal[Activity, Ending]
TurnStatus = Literal["completed", "interrupted", "failed"]


def _is_a_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"Not a regular expression: {error}.") from None
    return pattern


def _bare(channel: object) -> object:
    return channel.removeprefix("#").lower() if isinstance(channel, str) else channel


Pattern = Annotated[Text, AfterValidator(_is_a_pattern)]
Channel = Annotated[Name, BeforeValidator(_bare)]
"""Kept in lower case, without its `#`."""


class Harness(Definition):
    """A program under a name of the user's. Headless, it must speak ACP."""

    command: Words = Field(min_length=1)
    env: dict[VariableName, Text] = {}
    runtime: AgentRuntime = "pty"
    ready: Pattern | None = None
    """Matches the screen when it waits for input. Without it, 300 ms of quiet say so."""
    blocked: Pattern | None = None
    """Matches the screen while a dialog shows. Nothing is typed then."""
    interrupt: Annotated[Text, Field(max_length=100)] | None = None
    """The keys that end a turn. By default Ctrl-C, if the program reads that as a key."""


class Restart(Definition):
    max: Annotated[int, Field(ge=0, le=1000)] = 3
    backoff: Delay = 2
    """Seconds before the first restart. Each later one waits twice as long, up to five minutes."""


class AgentWorktree(Definition):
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


def keeper_holder(keeper_id: str) -> str:
    """The lease of a program whose agents end with it."""
    return KEEPER_PREFIX + keeper_id
