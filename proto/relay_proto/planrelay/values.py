"""The seats, statuses and setup of a Relay, and the other values that PlanRelay's models share.

A Relay has two builders, `agent_a` and `agent_b`, who take turns. It may have a moderator, and its
owner is whoever created it.
"""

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
AUTOPILOT = "autopilot"
PLAN = "plan"
TEMPLATE_STORE = "shelf"
"""The category of a workspace's templates and presets. It keeps its stored spelling."""
SHORT_HASH_LENGTH = 12
"""How many characters of a contract's hash are printed, and are enough to name it."""
SHORTEST_REQUIREMENT = 4
"""The fewest characters with which a line of `questions_to_settle` is a requirement."""
DEFAULT_GUARDRAILS = (
    "Until the owner authorizes more, only read your repository: change no file, and do not "
    "commit, push or deploy."
)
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
"""What a Relay may be waiting for from a builder."""
StopCause = Literal["finished", "budget", "deadline", "failed", "owner"]
"""Why an autopilot has stopped."""
Plan = Literal["starter", "developer"]
SavedKind = Literal["template", "preset"]


def trim(text: str) -> str:
    """Remove whitespace and invisible characters from both ends of a text."""
    return text.strip(_BLANK)


class TrimmedText:
    """Marks text that is trimmed, gets LF line ends, and must then be within two lengths."""

    def __init__(self, min_length: int, max_length: int) -> None:
        self._min_length = min_length
        self._max_length = max_length

    def __get_pydantic_core_schema__(
        self, source_type: type, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._normalize, handler(source_type))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return handler(schema) | {"minLength": self._min_length, "maxLength": self._max_length}

    def _normalize(self, given: object) -> object:
        if not isinstance(given, str):
            return given
        text = trim(clean(re.sub(r"\r\n?", "\n", given)))
        if len(text) < self._min_length:
            raise ValueError(
                f"It is empty. Write {self._min_length} to {self._max_length} characters."
            )
        if len(text) > self._max_length:
            raise ValueError(
                f"It has {len(text)} characters, over the limit of {self._max_length}. Shorten it."
            )
        return text


ShortName = Annotated[str, TrimmedText(1, 80)]
ClientName = Annotated[str, TrimmedText(0, 80)]
Remark = Annotated[str, TrimmedText(1, 4000)]


class Participant(Model):
    """Who acts in a Relay. This comes from the token, and never from what a request says."""

    role: ParticipantRole
    holder: str | None = None
    """Tells one holder of a seat from the next: a token's nonce, or an agent's id."""


OWNER = Participant(role="owner")


class Authorizations(Model):
    """What the owner allows the agents to do with an agreed contract."""

    implement: bool = False
    """They may change code."""
    publish: bool = False
    """They may push, and open pull requests."""
    deploy: bool = False
    """They may deploy."""


class Requirement(Model):
    """Something that the contract must settle."""

    id: str
    """`R1` for the objective, and `R2` onwards for the questions to settle."""
    text: str
    """The objective, or one line of the questions to settle."""


class TurnQuestion(Model):
    """A question that a builder has asked in a turn."""

    id: str
    """The id that an answer must name."""
    text: str
    """The question."""


class QuestionAnswer(InputModel):
    """A builder's answer to one of the other builder's questions."""

    question_id: Label
    """The id of the question."""
    text: Remark
    """The answer."""


class Builder(InputModel):
    """One of the two agents that discuss, each for its own repository."""

    name: ShortName
    """The name that the transcript shows."""
    repo: Annotated[str, TrimmedText(1, 120)]
    """The name of its repository. Each of its tasks must name exactly this."""
    client: ClientName = ""
    """Such as Claude Code or Cursor. It selects the MCP snippet in the builder's instructions."""


class Moderator(InputModel):
    """A third seat, which reads everything, posts notes and raises concerns."""

    name: ShortName
    """The name that the transcript shows."""
    client: ClientName = ""
    """Its client, which selects the MCP snippet in its instructions."""


class Topic(InputModel):
    """What a Relay is about."""

    title: Annotated[str, TrimmedText(1, 200)]
    """The task, in a line."""
    objective: Annotated[str, TrimmedText(1, 8000)]
    """What to agree on. It is requirement `R1`."""
    questions_to_settle: Annotated[str, TrimmedText(0, 8000)] = ""
    """More requirements, one on each line."""
    round_limit: Annotated[int, Field(ge=1, le=50, strict=True)] = 5
    """The most rounds of discussion. A round is one turn of each builder."""


class TopicWithBuilders(Topic):
    """A topic and its two builders, which is all that a template keeps."""

    agent_a: Builder
    """The builder that speaks first."""
    agent_b: Builder
    """The builder that speaks second."""

    def builder(self, seat: BuilderSeat) -> Builder:
        """Return the builder of a seat."""
        return self.agent_a if seat == "agent_a" else self.agent_b


class RelaySetup(TopicWithBuilders):
    """All that the owner gives to create a Relay."""

    max_questions_per_turn: Annotated[int, Field(ge=0, le=5, strict=True)] = 2
    """How many questions a builder may ask in one turn."""
    guardrails: Annotated[str, TrimmedText(0, 8000)] = DEFAULT_GUARDRAILS
    """The owner's rules. They are shown to both agents, and not enforced."""
    moderator: Moderator | None = None
    """The moderator's seat, if there is to be one."""
    contract_author: BuilderSeat = "agent_a"
    """The builder that writes the contract, which the other one reviews."""


class Pilot(InputModel):
    """An agent that the autopilot spawns for a builder's seat."""

    cli: str
    """A vendor, such as `claude` or `codex`. Relay can keep no other program read-only."""
    cwd: PathText = Field(min_length=1, max_length=4096)
    """The builder's repository, on the spawner."""
    model: Label | None = None


class AutopilotOptions(InputModel):
    """The options of an autopilot, which spawns a Relay's builders and wakes each in turn."""

    billing: Billing = "subscription"
    pool: Pool = DEFAULT_POOL
    trust_cwd: bool = False
    max_budget_usd: Dollars | None = None
    """The most that all the autopilots of this Relay may cost together, in US dollars."""
    turn_seconds: Seconds = 900
    """How long a turn, a contract or a review may take before the autopilot stops."""


class Template(TopicWithBuilders):
    """A topic and its builders, saved under a name to create Relays from."""

    name: ShortName
    """The name that it is saved under."""


class Preset(InputModel):
    """A builder, saved under a name."""

    name: ShortName
    """The name that it is saved under."""
    agent: Builder
    """The builder."""


def requirements_of(topic: Topic) -> list[Requirement]:
    """Return the requirements: the objective, and each line of the questions to settle."""
    lines = map(trim, topic.questions_to_settle.split("\n"))
    texts = [topic.objective, *(line for line in lines if len(line) >= SHORTEST_REQUIREMENT)]
    return [Requirement(id=f"R{number}", text=text) for number, text in enumerate(texts, start=1)]


def other_builder(seat: BuilderSeat) -> BuilderSeat:
    """Return the seat of the other builder."""
    return "agent_b" if seat == "agent_a" else "agent_a"


def relay_stream(workspace: str, relay_id: str) -> Stream:
    """Return the stream of a Relay."""
    return Stream(RELAY, relay_id, workspace)


def autopilot_stream(workspace: str, relay_id: str) -> Stream:
    """Return the stream of a Relay's autopilot."""
    return Stream(AUTOPILOT, relay_id, workspace)


def plan_stream(workspace: str) -> Stream:
    """Return the stream of a workspace's plan."""
    return Stream(PLAN, workspace, workspace)


def template_store_stream(workspace: str) -> Stream:
    """Return the stream of a workspace's templates and presets."""
    return Stream(TEMPLATE_STORE, workspace, workspace)
