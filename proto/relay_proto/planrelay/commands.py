"""What the planrelay service is asked about one Relay."""

from relay_proto import subjects
from relay_proto.model import Model, Slug
from relay_proto.planrelay.events import SeatInvited
from relay_proto.planrelay.requests import (
    AuthorizeRequest,
    ContractReviewRequest,
    PlanRequest,
    TurnRequest,
)
from relay_proto.planrelay.seat_views import (
    ContractPreflight,
    ContractReceipt,
    RelayProgress,
    RemarkReceipt,
    TurnReceipt,
)
from relay_proto.planrelay.values import (
    OWNER,
    AutopilotOptions,
    BuilderSeat,
    Participant,
    Pilot,
    Preset,
    RelaySetup,
    SavedKind,
    SeatName,
    Template,
)
from relay_proto.planrelay.views import PlanView, Presets, Templates
from relay_proto.streams import AnswerT, Command, Done

CONTRACT_CHECK_SECONDS = 20
"""A contract's examples are checked first, which may take several seconds of CPU."""


def _subject(name: str) -> str:
    return subjects.command("planrelay", name)


class RelayCommand(Command[AnswerT]):
    relay_id: Slug
    by: Participant = OWNER


class IssuedInvitations(Model):
    invitations: tuple[SeatInvited, ...]


class JoinedSeat(RelayProgress):
    seat: SeatName
    holder: str
    client: str


class CreateRelay(RelayCommand[IssuedInvitations]):
    subject = _subject("create")
    setup: RelaySetup
    nonces: dict[SeatName, str]


class InviteSeat(RelayCommand[IssuedInvitations]):
    subject = _subject("invite")
    seat: SeatName
    nonce: str


class RedeemInvitation(RelayCommand[JoinedSeat]):
    subject = _subject("redeem")
    nonce: str
    """Of the invitation whose code was shown."""
    holder: str
    client: str | None = None


class SubmitTurn(RelayCommand[TurnReceipt]):
    subject = _subject("turn")
    request: TurnRequest


class PreflightContract(RelayCommand[ContractPreflight]):
    subject = _subject("preflight")
    timeout_seconds = CONTRACT_CHECK_SECONDS
    draft: str
    """A JSON object of any shape, so that all its faults can be told at once."""


class SubmitContract(RelayCommand[ContractReceipt]):
    subject = _subject("contract")
    timeout_seconds = CONTRACT_CHECK_SECONDS
    draft: str


class ReviewContract(RelayCommand[ContractReceipt]):
    subject = _subject("review")
    request: ContractReviewRequest


class PostNote(RelayCommand[RemarkReceipt]):
    subject = _subject("note")
    text: str


class RaiseConcern(RelayCommand[RemarkReceipt]):
    subject = _subject("concern")
    text: str


class ClearConcern(RelayCommand[RemarkReceipt]):
    subject = _subject("clear_concern")
    concern_id: str


class AddRounds(RelayCommand[Done]):
    subject = _subject("rounds")
    rounds: int


class Authorize(RelayCommand[Done]):
    subject = _subject("authorize")
    request: AuthorizeRequest


class CancelRelay(RelayCommand[Done]):
    subject = _subject("cancel")


class StartAutopilot(RelayCommand[Done]):
    subject = _subject("start_autopilot")
    pilots: dict[BuilderSeat, Pilot]
    agent_ids: dict[BuilderSeat, str]
    options: AutopilotOptions


class StopAutopilot(RelayCommand[Done]):
    subject = _subject("stop_autopilot")


class SetPlan(Command[Done]):
    subject = _subject("set_plan")
    request: PlanRequest


class GetPlan(Command[PlanView]):
    subject = _subject("get_plan")


class SaveTemplate(Command[Done]):
    subject = _subject("save_template")
    template: Template


class SavePreset(Command[Done]):
    subject = _subject("save_preset")
    preset: Preset


class DeleteSaved(Command[Done]):
    subject = _subject("delete_saved")
    kind: SavedKind
    name: str


class ListTemplates(Command[Templates]):
    subject = _subject("templates")


class ListPresets(Command[Presets]):
    subject = _subject("presets")
