"""The bodies of the HTTP requests about Relays, which are also the arguments of their MCP tools.

Each field's `description` appears in the tool's schema, so it is written for a model to read.
"""

from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool

from relay_proto.agents.values import AgentEnvironment
from relay_proto.fields import InputModel, Label
from relay_proto.planrelay.values import (
    AutopilotOptions,
    ClientName,
    Pilot,
    Plan,
    QuestionAnswer,
    Remark,
    SeatName,
    TrimmedText,
)


def _refuse_boolean(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("Give a number, and not true or false.")
    return given


def _parse_quoted_boolean(given: object) -> object:
    words = {"true": True, "false": False}
    return words.get(given.lower(), given) if isinstance(given, str) else given


# Models often put a number or a boolean in quotes, which leaves no doubt of what they mean.
LenientInt = Annotated[int, BeforeValidator(_refuse_boolean)]
LenientBool = Annotated[StrictBool, BeforeValidator(_parse_quoted_boolean)]


class RedeemRequest(InputModel):
    """Take a seat with an invitation's code."""

    code: Annotated[str, TrimmedText(1, 400)]
    client: ClientName | None = None


class TurnRequest(InputModel):
    """Take a turn in the discussion, as one of the two agents that must agree (the builders)."""

    turn: LenientInt = Field(description="The `turn` of your task. Turns count from 1.")
    message: Annotated[str, TrimmedText(1, 20_000)]
    questions: tuple[Remark, ...] = Field(default=(), description="For the other agent.")
    answers: tuple[QuestionAnswer, ...] = Field(
        default=(), max_length=500, description="To your `open_questions`."
    )
    converged: LenientBool = Field(
        default=False, description="True only if you could build your side now, with no guess."
    )


class ContractReviewRequest(InputModel):
    """Accept or reject a revision of the contract."""

    hash: Label = Field(description="Of the revision that you have read.")
    accept: LenientBool
    objections: tuple[Annotated[str, TrimmedText(1, 2000)], ...] = Field(
        default=(),
        max_length=20,
        description="What must change. Only for a rejection, which needs one or more.",
    )


class RemarkRequest(InputModel):
    """Post a note, or raise a concern."""

    text: Remark


class RoundsRequest(InputModel):
    """Add rounds, which opens a closed discussion again."""

    rounds: Annotated[int, Field(ge=1, le=50, strict=True)] = 1
    """How many rounds to add."""


class InviteRequest(InputModel):
    """Issue a new invitation to a seat, which takes the seat from its current holder."""

    seat: SeatName


class AuthorizeRequest(InputModel):
    """Set what the agents may do with the agreed contract. A flag that is left out is unchanged."""

    implement: StrictBool | None = None
    publish: StrictBool | None = None
    deploy: StrictBool | None = None
    hash: Label | None = None
    """The hash of the contract that you have read, or the start of that hash.

    If the agreed contract has a different hash, no flag is set.
    """


class AutopilotRequest(AutopilotOptions, AgentEnvironment):
    """Start the autopilot.

    A pilot is an agent that the autopilot spawns for a seat. A seat that is left out keeps its last
    pilot, or whoever has joined the seat by hand.
    """

    model_config = ConfigDict(extra="forbid")

    agent_a: Pilot | None = None
    agent_b: Pilot | None = None


class PlanRequest(InputModel):
    """Set the workspace's PlanRelay plan, which determines how many Relays it may create."""

    plan: Plan
    allowance: Annotated[int, Field(ge=0, le=1_000_000, strict=True)] | None = None
    """How many Relays the Starter plan allows a month. If left out, the allowance is unchanged."""
