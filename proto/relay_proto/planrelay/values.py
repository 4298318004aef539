"""The words that Relays' commands, events and views share."""

import re
from typing import Annotated, Literal

from pydantic import Field, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from relay_proto.fields import (
    DEFAULT_POOL,
    Billing,
    Dollars,
    InputModel,
    Label,
    PathText,
    Pool,
    Seconds,
)
from relay_proto.jsontext import clean
from relay_proto.model import Model
from relay_proto.streams import Stream

RELAY = "relay"
SHORT_HASH_LENGTH = 12
"""So much of a contract's hash is printed, and names it."""
_BLANK = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u2060"
"""Whitespace, a BOM, and the spaces of no width that come with pasted text."""

BuilderSeat = Literal["agent_a", "agent_b"]
SeatName = Literal[BuilderSeat, "moderator"]
ParticipantRole = Literal[SeatName, "owner"]
BUILDERS: tuple[BuilderSeat, BuilderSeat] = ("agent_a", "agent_b")

RelayStatus = Literal["setup", "discussing", "drafting", "agreed", "unresolved", "cancelled"]
FINAL_STATUSES: tuple[RelayStatus, ...] = ("agreed", "unresolved", "cancelled")
ClosedBy = Literal["convergence", "round_limit"]
DueKind = Literal["turn", "contract", "review"]


def trim(text: str) -> str:
    return text.strip(_BLANK)


class TrimmedText:
    """Text that is trimmed, has LF for each line's end, and is then within these lengths."""

    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most

    def __get_pydantic_core_schema__(self, kind: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._tidy, handler(kind))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return handler(schema) | {"minLength": self._least, "maxLength": self._most}

    def _tidy(self, given: object) -> object:
        if not isinstance(given, str):
            return given
        text = trim(clean(re.sub(r"\r\n?", "\n", given)))
        if len(text) < self._least:
            raise ValueError(f"It is empty. Write {self._least} to {self._most} characters.")
        if len(text) > self._most:
            raise ValueError(
                f"It has {len(text)} characters, over the limit of {self._most}. Shorten it."
            )
        return text


ShortName = Annotated[str, TrimmedText(1, 80)]
ClientName = Annotated[str, TrimmedText(0, 80)]
Remark = Annotated[str, TrimmedText(1, 4000)]


class Participant(Model):
    """Who acts. It comes from the token, and never from what a request says."""

    role: ParticipantRole
    holder: str | None = None
    """Tells one holder of a seat from the next: a token's nonce, or an agent's id."""


OWNER = Participant(role="owner")


class Authorizations(Model):
    implement: bool = False
    """Change code."""
    publish: bool = False
    """Push, and open pull requests."""
    deploy: bool = False


class Requirement(Model):
    id: str
    text: str


class TurnQuestion(Model):
    id: str
    text: str


def other_builder(seat: BuilderSeat) -> BuilderSeat:
    return "agent_b" if seat == "agent_a" else "agent_a"


def relay_stream(workspace: str, relay_id: str) -> Stream:
    return Stream(RELAY, relay_id, workspace)


SHORTEST_REQUIREMENT = 4
DEFAULT_GUARDRAILS = (
    "Until the owner authorizes more, only read your repository: change no file, and do not "
    "commit, push or deploy."
)


class Builder(InputModel):
    name: ShortName
    repo: Annotated[str, TrimmedText(1, 120)]
    """Each of its tasks must name exactly this."""
    client: ClientName = ""
    """Such as Claude Code or Cursor. It selects the MCP snippet in its instructions."""


class Moderator(InputModel):
    name: ShortName
    client: ClientName = ""


class Topic(InputModel):
    title: Annotated[str, TrimmedText(1, 200)]
    objective: Annotated[str, TrimmedText(1, 8000)]
    questions_to_settle: Annotated[str, TrimmedText(0, 8000)] = ""
    """One a line."""
    round_limit: Annotated[int, Field(ge=1, le=50, strict=True)] = 5


class TopicWithBuilders(Topic):
    """All that a template keeps."""

    agent_a: Builder
    agent_b: Builder

    def builder(self, seat: BuilderSeat) -> Builder:
        return self.agent_a if seat == "agent_a" else self.agent_b


class RelaySetup(TopicWithBuilders):
    max_questions_per_turn: Annotated[int, Field(ge=0, le=5, strict=True)] = 2
    guardrails: Annotated[str, TrimmedText(0, 8000)] = DEFAULT_GUARDRAILS
    """Shown to both agents, and not enforced."""
    moderator: Moderator | None = None
    contract_author: BuilderSeat = "agent_a"


def requirements_of(topic: Topic) -> list[Requirement]:
    lines = map(trim, topic.questions_to_settle.split("\n"))
    texts = [topic.objective, *(line for line in lines if len(line) >= SHORTEST_REQUIREMENT)]
    return [Requirement(id=f"R{n}", text=text) for n, text in enumerate(texts, start=1)]


class QuestionAnswer(InputModel):
    question_id: Label
    text: Remark


StopCause = Literal["finished", "budget", "deadline", "failed", "owner"]

AUTOPILOT = "autopilot"


class Pilot(InputModel):
    cli: str
    """A vendor, such as `claude` or `codex`. Relay can keep no other program read-only."""
    cwd: PathText = Field(min_length=1, max_length=4096)
    """Its repository, on the spawner."""
    model: Label | None = None


class AutopilotOptions(InputModel):
    billing: Billing = "subscription"
    pool: Pool = DEFAULT_POOL
    trust_cwd: bool = False
    max_budget_usd: Dollars | None = None
    """For all the autopilots of this Relay together."""
    turn_seconds: Seconds = 900


def autopilot_stream(workspace: str, relay_id: str) -> Stream:
    return Stream(AUTOPILOT, relay_id, workspace)


PLAN, TEMPLATE_STORE = "plan", "shelf"
Plan = Literal["starter", "developer"]
SavedKind = Literal["template", "preset"]


class Template(TopicWithBuilders):
    name: ShortName


class Preset(InputModel):
    name: ShortName
    agent: Builder


def plan_stream(workspace: str) -> Stream:
    return Stream(PLAN, workspace, workspace)


def template_store_stream(workspace: str) -> Stream:
    return Stream(TEMPLATE_STORE, workspace, workspace)
