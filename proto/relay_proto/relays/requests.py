"""The bodies of the HTTP routes for Relays, which are also the arguments of their tools."""

from typing import Annotated

from pydantic import Field, StrictBool

from relay_proto.fields import Definition, Label
from relay_proto.relays.terms import Characters, ClientName, Remark, SeatName


class RedeemRequest(Definition):
    code: Annotated[str, Characters(1, 400)]
    client: ClientName | None = None


class Answer(Definition):
    question_id: Label
    text: Remark


class TurnRequest(Definition):
    turn: int = Field(description="The `turn` of your task. Turns count from 1.")
    message: Annotated[str, Characters(1, 20_000)]
    questions: tuple[Remark, ...] = Field(default=(), description="For the other agent.")
    answers: tuple[Answer, ...] = Field(
        default=(), max_length=500, description="To your `open_questions`."
    )
    converged: bool = Field(
        default=False, description="True only if you could build your side now, with no guess."
    )


class ReviewRequest(Definition):
    hash: Label = Field(description="Of the revision that you have read.")
    accept: StrictBool
    objections: tuple[Annotated[str, Characters(1, 2000)], ...] = Field(
        default=(), max_length=20, description="What must change. A rejection needs one or more."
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
    """Of the contract that you have read. If another is agreed by now, nothing is set."""
