"""The bodies of the HTTP routes for Relays, which are also the arguments of their tools."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool

from relay_proto.fields import Definition, Label
from relay_proto.planrelay.values import Characters, ClientName, Remark, SeatName


def _no_boolean(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("Give a number, and not true or false.")
    return given


def _unquoted(given: object) -> object:
    words = {"true": True, "false": False}
    return words.get(given.lower(), given) if isinstance(given, str) else given


# Models often put a number or a boolean in quotes, which leaves no doubt of what they mean.
Number = Annotated[int, BeforeValidator(_no_boolean)]
Boolean = Annotated[StrictBool, BeforeValidator(_unquoted)]


class RedeemRequest(Definition):
    code: Annotated[str, Characters(1, 400)]
    client: ClientName | None = None


class Answer(Definition):
    question_id: Label
    text: Remark


class TurnRequest(Definition):
    turn: Number = Field(description="The `turn` of your task. Turns count from 1.")
    message: Annotated[str, Characters(1, 20_000)]
    questions: tuple[Remark, ...] = Field(default=(), description="For the other agent.")
    answers: tuple[Answer, ...] = Field(
        default=(), max_length=500, description="To your `open_questions`."
    )
    converged: Boolean = Field(
        default=False, description="True only if you could build your side now, with no guess."
    )


class ReviewRequest(Definition):
    hash: Label = Field(description="Of the revision that you have read.")
    accept: Boolean
    objections: tuple[Annotated[str, Characters(1, 2000)], ...] = Field(
        default=(),
        max_length=20,
        description="What must change. Only for a rejection, which needs one or more.",
    )


class RemarkRequest(Definition):
    """A note, or a concern."""

    text: Remark


class RoundsRequest(Definition):
    rounds: Annotated[int, Field(ge=1, le=50, strict=True)] = 1
    """How many to add."""


class InviteRequest(Definition):
    seat: SeatName


class AuthorizeRequest(Definition):
    """A flag that is left out stays as it is."""

    implement: StrictBool | None = None
    publish: StrictBool | None = None
    deploy: StrictBool | None = None
    hash: Label | None = None
    """Of the contract that you have read, or its start. If another is agreed, nothing is set."""
