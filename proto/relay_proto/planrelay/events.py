"""What happens to a Relay."""

from collections.abc import Sequence
from datetime import datetime

from relay_proto.content import Content
from relay_proto.errors import Problem
from relay_proto.planrelay.values import (
    Authorizations,
    AutopilotOptions,
    BuilderSeat,
    ClosedBy,
    ParticipantRole,
    Pilot,
    Plan,
    Preset,
    QuestionAnswer,
    RelaySetup,
    RelayStatus,
    SavedKind,
    SeatName,
    StopCause,
    Template,
    TurnQuestion,
)
from relay_proto.spend import Spend
from relay_proto.streams import Event


class RelayCreated(Event):
    type = "relay.planrelay.created"
    setup: RelaySetup


class SeatInvited(Event):
    """It revokes the seat's earlier invitation, and whoever held the seat."""

    type = "relay.planrelay.invited"
    seat: SeatName
    nonce: str
    """Its code is derived from this and the stack's key."""
    expires_at: datetime


class SeatTaken(Event):
    type = "relay.planrelay.joined"
    seat: SeatName
    holder: str
    client: str
    on_autopilot: bool = False


class DiscussionOpened(Event):
    """For the first time, or again. No earlier acceptance or rejection counts any more."""

    type = "relay.planrelay.opened"


class TurnTaken(Event):
    type = "relay.planrelay.turn_taken"
    turn: int
    seat: BuilderSeat
    message: str
    questions: tuple[TurnQuestion, ...] = ()
    answers: tuple[QuestionAnswer, ...] = ()
    converged: bool = False


class DiscussionClosed(Event):
    type = "relay.planrelay.closed"
    closed_by: ClosedBy


class RoundsAdded(Event):
    type = "relay.planrelay.rounds_added"
    round_limit: int


class SeatReminded(Event):
    type = "relay.planrelay.reminded"
    seat: BuilderSeat


class RelayStalled(Event):
    type = "relay.planrelay.stalled"
    seat: BuilderSeat


class StallEnded(Event):
    type = "relay.planrelay.stall_ended"


class NotePosted(Event):
    type = "relay.planrelay.note_posted"
    id: str
    by: ParticipantRole
    text: str


class ConcernRaised(Event):
    type = "relay.planrelay.concern_raised"
    id: str
    by: ParticipantRole
    text: str


class ConcernCleared(Event):
    type = "relay.planrelay.concern_cleared"
    id: str
    by: ParticipantRole


class ContractSubmitted(Event):
    """It is valid, and its author accepts it."""

    type = "relay.planrelay.contract_submitted"
    hash: str
    contract: Content

    def contents(self) -> Sequence[Content | None]:
        return (self.contract,)


class ContractReviewed(Event):
    type = "relay.planrelay.contract_reviewed"
    hash: str
    accept: bool
    objections: tuple[str, ...] = ()


class ContractAgreed(Event):
    type = "relay.planrelay.agreed"
    hash: str


class AgreementLapsed(Event):
    """There is a new revision, or a new concern."""

    type = "relay.planrelay.agreement_lapsed"


class RelayUnresolved(Event):
    type = "relay.planrelay.unresolved"


class AuthorizationsSet(Event):
    type = "relay.planrelay.authorized"
    authorizations: Authorizations


class RelayCancelled(Event):
    type = "relay.planrelay.cancelled"


STATUS_AFTER: dict[type[Event], RelayStatus] = {
    RelayCreated: "setup",
    DiscussionOpened: "discussing",
    DiscussionClosed: "drafting",
    ContractAgreed: "agreed",
    AgreementLapsed: "drafting",
    RelayUnresolved: "unresolved",
    RelayCancelled: "cancelled",
}
"""Each of these also withdraws all authorizations."""


class AutopilotStarted(Event):
    type = "relay.autopilot.started"
    pilots: dict[BuilderSeat, Pilot]
    agent_ids: dict[BuilderSeat, str]
    options: AutopilotOptions


class PilotsSeated(Event):
    type = "relay.autopilot.seated"


class PilotWoken(Event):
    type = "relay.autopilot.woke"
    seat: BuilderSeat
    duty: int
    """Numbers the things that the Relay has waited for."""
    attempt: int


class PilotsObserved(Event):
    type = "relay.autopilot.observed"
    spend: tuple[Spend, ...] = ()
    """All that these agents have spent so far."""
    blocked: dict[BuilderSeat, str] = {}


class AutopilotStopping(Event):
    type = "relay.autopilot.stopping"
    cause: StopCause
    reason: str
    refusal: Problem | None = None


class AutopilotStopped(Event):
    """Its agents have ended."""

    type = "relay.autopilot.stopped"


class PlanSet(Event):
    type = "relay.plan.set"
    plan: Plan
    allowance: int


class RelayCounted(Event):
    type = "relay.plan.counted"
    relay_id: str


class TemplateSaved(Event):
    type = "relay.shelf.template_saved"
    template: Template


class PresetSaved(Event):
    type = "relay.shelf.preset_saved"
    preset: Preset


class SavedDeleted(Event):
    type = "relay.shelf.deleted"
    kind: SavedKind
    name: str
