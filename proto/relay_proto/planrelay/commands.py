"""The commands that the planrelay service takes, and the answers that only services read."""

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
"""The timeout for a contract, whose examples may take several seconds of CPU to check."""


def _subject(name: str) -> str:
    return subjects.command("planrelay", name)


class RelayCommand(Command[AnswerT]):
    """A command about one Relay, from its owner or one of its seats."""

    relay_id: Slug
    by: Participant = OWNER


class IssuedInvitations(Model):
    """The invitations that a command has issued, from which the gateway derives their codes."""

    invitations: tuple[SeatInvited, ...]


class JoinedSeat(RelayProgress):
    """The seat that an invitation has opened."""

    seat: SeatName
    holder: str
    client: str


class CreateRelay(RelayCommand[IssuedInvitations]):
    """Create a Relay, and invite each of its seats."""

    subject = _subject("create")
    setup: RelaySetup
    nonces: dict[SeatName, str]


class InviteSeat(RelayCommand[IssuedInvitations]):
    """Issue a new invitation to a seat, which revokes whoever holds it."""

    subject = _subject("invite")
    seat: SeatName
    nonce: str


class RedeemInvitation(RelayCommand[JoinedSeat]):
    """Take a seat with an invitation."""

    subject = _subject("redeem")
    nonce: str
    """The nonce of the invitation whose code was shown."""
    holder: str
    client: str | None = None


class SubmitTurn(RelayCommand[TurnReceipt]):
    """Take a builder's turn in the discussion."""

    subject = _subject("turn")
    request: TurnRequest


class PreflightContract(RelayCommand[ContractPreflight]):
    """Check a draft of the contract, and store nothing."""

    subject = _subject("preflight")
    timeout_seconds = CONTRACT_CHECK_SECONDS
    draft: str
    """A JSON object of any shape, so that all its faults can be told at once."""


class SubmitContract(RelayCommand[ContractReceipt]):
    """Submit a revision of the contract, which its author thereby accepts."""

    subject = _subject("contract")
    timeout_seconds = CONTRACT_CHECK_SECONDS
    draft: str


class ReviewContract(RelayCommand[ContractReceipt]):
    """Accept or reject the latest revision."""

    subject = _subject("review")
    request: ContractReviewRequest


class PostNote(RelayCommand[RemarkReceipt]):
    """Post a note, which uses no turn."""

    subject = _subject("note")
    text: str


class RaiseConcern(RelayCommand[RemarkReceipt]):
    """Raise a concern, which blocks an agreement until it is cleared."""

    subject = _subject("concern")
    text: str


class ClearConcern(RelayCommand[RemarkReceipt]):
    """Clear a concern."""

    subject = _subject("clear_concern")
    concern_id: str


class AddRounds(RelayCommand[Done]):
    """Add rounds, which opens a closed discussion again."""

    subject = _subject("rounds")
    rounds: int


class Authorize(RelayCommand[Done]):
    """Set what the agents may do with the agreed contract."""

    subject = _subject("authorize")
    request: AuthorizeRequest


class CancelRelay(RelayCommand[Done]):
    """End a Relay with no agreement."""

    subject = _subject("cancel")


class StartAutopilot(RelayCommand[Done]):
    """Spawn agents for the builders' seats, and wake each when it is due."""

    subject = _subject("start_autopilot")
    pilots: dict[BuilderSeat, Pilot]
    agent_ids: dict[BuilderSeat, str]
    options: AutopilotOptions


class StopAutopilot(RelayCommand[Done]):
    """Stop the autopilot, and release its agents."""

    subject = _subject("stop_autopilot")


# Commands about a workspace's plan, templates and presets


class SetPlan(Command[Done]):
    """Set the workspace's plan."""

    subject = _subject("set_plan")
    request: PlanRequest


class GetPlan(Command[PlanView]):
    """Get the workspace's plan, and how much of its allowance is used."""

    subject = _subject("get_plan")


class SaveTemplate(Command[Done]):
    """Save a template under its name."""

    subject = _subject("save_template")
    template: Template


class SavePreset(Command[Done]):
    """Save a preset under its name."""

    subject = _subject("save_preset")
    preset: Preset


class DeleteSaved(Command[Done]):
    """Delete a template or a preset."""

    subject = _subject("delete_saved")
    kind: SavedKind
    name: str


class ListTemplates(Command[Templates]):
    """List the workspace's templates."""

    subject = _subject("templates")


class ListPresets(Command[Presets]):
    """List the workspace's presets."""

    subject = _subject("presets")
