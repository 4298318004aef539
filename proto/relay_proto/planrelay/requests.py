"""The bodies of the HTTP routes for Relays, which are also the arguments of their tools."""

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


def _no_boolean(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("Give a number, and not true or false.")
    return given


def _unquoted(given: object) -> object:
    words = {"true": True, "false": False}
    return words.get(given.lower(), given) if isinstance(given, str) else given


# Models often put a number or a boolean in quotes, which leaves no doubt of what they mean.
LenientInt = Annotated[int, BeforeValidator(_no_boolean)]
LenientBool = Annotated[StrictBool, BeforeValidator(_unquoted)]


class RedeemRequest(InputModel):
    code: Annotated[str, TrimmedText(1, 400)]
    client: ClientName | None = None


class TurnRequest(InputModel):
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
    hash: Label = Field(description="Of the revision that you have read.")
    accept: LenientBool
    objections: tuple[Annotated[str, TrimmedText(1, 2000)], ...] = Field(
        default=(),
        max_length=20,
        description="What must change. Only for a rejection, which needs one or more.",
    )


class RemarkRequest(InputModel):
    """A note, or a concern."""

    text: Remark


class RoundsRequest(InputModel):
    rounds: Annotated[int, Field(ge=1, le=50, strict=True)] = 1
    """How many to add."""


class InviteRequest(InputModel):
    seat: SeatName


class AuthorizeRequest(InputModel):
    """A flag that is left out stays as it is."""

    implement: StrictBool | None = None
    publish: StrictBool | None = None
    deploy: StrictBool | None = None
    hash: Label | None = None
    """Of the contract that you have read, or its start. If another is agreed, nothing is set."""


class AutopilotRequest(AutopilotOptions, AgentEnvironment):
    """A seat that is left out keeps its last pilot, or whoever has joined it by hand."""

    model_config = ConfigDict(extra="forbid")

    agent_a: Pilot | None = None
    agent_b: Pilot | None = None


class PlanRequest(InputModel):
    plan: Plan
    allowance: Annotated[int, Field(ge=0, le=1_000_000, strict=True)] | None = None
    """Relays a month, on the Starter plan. By default it stays as it is."""
