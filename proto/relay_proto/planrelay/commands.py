"""What the planrelay service is asked about one Relay."""

from relay_proto import subjects
from relay_proto.model import Model, Slug
from relay_proto.planrelay.events import SeatInvited
from relay_proto.planrelay.requests import AuthorizeRequest, ReviewRequest, TurnRequest
from relay_proto.planrelay.setup import RelaySetup
from relay_proto.planrelay.values import OWNER, Participant, SeatName
from relay_proto.planrelay.views import (
    ContractReceipt,
    Preflight,
    Progress,
    RemarkReceipt,
    TurnReceipt,
)
from relay_proto.streams import AnswerT, Command, Done

EXAMINING_SECONDS = 20
"""A contract's examples are checked first, which may take several seconds of CPU."""


def planrelay(name: str) -> str:
    return subjects.command("planrelay", name)


class RelayCommand(Command[AnswerT]):
    relay_id: Slug
    by: Participant = OWNER


class Invited(Model):
    invitations: tuple[SeatInvited, ...]


class Joined(Progress):
    seat: SeatName
    holder: str
    client: str


class CreateRelay(RelayCommand[Invited]):
    subject = planrelay("create")
    setup: RelaySetup
    nonces: dict[SeatName, str]


class InviteSeat(RelayCommand[Invited]):
    subject = planrelay("invite")
    seat: SeatName
    nonce: str


class RedeemInvitation(RelayCommand[Joined]):
    subject = planrelay("redeem")
    nonce: str
    """Of the invitation whose code was shown."""
    holder: str
    client: str | None = None


class SubmitTurn(RelayCommand[TurnReceipt]):
    subject = planrelay("turn")
    request: TurnRequest


class PreflightContract(RelayCommand[Preflight]):
    subject = planrelay("preflight")
    timeout_seconds = EXAMINING_SECONDS
    draft: str
    """A JSON object of any shape, so that all its faults can be told at once."""


class SubmitContract(RelayCommand[ContractReceipt]):
    subject = planrelay("contract")
    timeout_seconds = EXAMINING_SECONDS
    draft: str


class ReviewContract(RelayCommand[ContractReceipt]):
    subject = planrelay("review")
    request: ReviewRequest


class PostNote(RelayCommand[RemarkReceipt]):
    subject = planrelay("note")
    text: str


class RaiseConcern(RelayCommand[RemarkReceipt]):
    subject = planrelay("concern")
    text: str


class ClearConcern(RelayCommand[RemarkReceipt]):
    subject = planrelay("clear_concern")
    concern_id: str


class AddRounds(RelayCommand[Done]):
    subject = planrelay("rounds")
    rounds: int


class Authorize(RelayCommand[Done]):
    subject = planrelay("authorize")
    request: AuthorizeRequest


class CancelRelay(RelayCommand[Done]):
    subject = planrelay("cancel")
