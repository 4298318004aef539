"""The events of a Relay's stream, and then those of autopilots, plans and template stores."""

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
    """The owner has created a Relay."""

    type = "relay.planrelay.created"
    setup: RelaySetup


class SeatInvited(Event):
    """A seat has a new invitation, which revokes the earlier one and whoever held the seat."""

    type = "relay.planrelay.invited"
    seat: SeatName
    nonce: str
    """The invitation's code is derived from this and the stack's key."""
    expires_at: datetime


class SeatTaken(Event):
    """An agent has taken a seat."""

    type = "relay.planrelay.joined"
    seat: SeatName
    holder: str
    client: str
    on_autopilot: bool = False


class DiscussionOpened(Event):
    """The discussion has opened, or opened again. No earlier acceptance or rejection counts."""

    type = "relay.planrelay.opened"


class TurnTaken(Event):
    """A builder has taken a turn."""

    type = "relay.planrelay.turn_taken"
    turn: int
    seat: BuilderSeat
    message: str
    questions: tuple[TurnQuestion, ...] = ()
    answers: tuple[QuestionAnswer, ...] = ()
    converged: bool = False


class DiscussionClosed(Event):
    """The builders have converged, or the rounds have run out. The contract is now due."""

    type = "relay.planrelay.closed"
    closed_by: ClosedBy


class RoundsAdded(Event):
    """The owner has raised the limit of rounds."""

    type = "relay.planrelay.rounds_added"
    round_limit: int


class SeatReminded(Event):
    """The builder that is due has been silent for long, and is reminded."""

    type = "relay.planrelay.reminded"
    seat: BuilderSeat


class RelayStalled(Event):
    """The builder that is due has stayed silent after its reminder."""

    type = "relay.planrelay.stalled"
    seat: BuilderSeat


class StallEnded(Event):
    """A stalled Relay goes on."""

    type = "relay.planrelay.stall_ended"


class NotePosted(Event):
    """The moderator or the owner has posted a note."""

    type = "relay.planrelay.note_posted"
    id: str
    by: ParticipantRole
    text: str


class ConcernRaised(Event):
    """The moderator or the owner has raised a concern, which blocks an agreement."""

    type = "relay.planrelay.concern_raised"
    id: str
    by: ParticipantRole
    text: str


class ConcernCleared(Event):
    """A concern no longer blocks an agreement."""

    type = "relay.planrelay.concern_cleared"
    id: str
    by: ParticipantRole


class ContractSubmitted(Event):
    """The author has submitted a valid revision, and thereby accepts it."""

    type = "relay.planrelay.contract_submitted"
    hash: str
    contract: Content

    def contents(self) -> Sequence[Content | None]:
        return (self.contract,)


class ContractReviewed(Event):
    """The other builder has accepted or rejected a revision."""

    type = "relay.planrelay.contract_reviewed"
    hash: str
    accept: bool
    objections: tuple[str, ...] = ()


class ContractAgreed(Event):
    """Both builders accept this revision, and no concern is open."""

    type = "relay.planrelay.agreed"
    hash: str


class AgreementLapsed(Event):
    """The agreement no longer holds, because of a new revision or a new concern."""

    type = "relay.planrelay.agreement_lapsed"


class RelayUnresolved(Event):
    """Too many revisions were rejected, so the Relay has ended with no agreement."""

    type = "relay.planrelay.unresolved"


class AuthorizationsSet(Event):
    """The owner has set what the agents may do with the agreed contract."""

    type = "relay.planrelay.authorized"
    authorizations: Authorizations


class RelayCancelled(Event):
    """The owner has cancelled the Relay."""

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
"""The status that each of these events gives a Relay. Each also withdraws all authorizations."""


# The events of a Relay's autopilot, which has a stream of its own


class AutopilotStarted(Event):
    """An autopilot has started, and is to spawn these agents."""

    type = "relay.autopilot.started"
    pilots: dict[BuilderSeat, Pilot]
    agent_ids: dict[BuilderSeat, str]
    options: AutopilotOptions


class PilotsSeated(Event):
    """The autopilot's agents have been spawned, and have their seats."""

    type = "relay.autopilot.seated"


class PilotWoken(Event):
    """The autopilot has told an agent that it is due."""

    type = "relay.autopilot.woke"
    seat: BuilderSeat
    duty: int
    """Numbers the things that the Relay has waited for."""
    attempt: int
    """Counts the times that the agent was woken for the same thing."""


class PilotsObserved(Event):
    """The spend of the autopilot's agents has changed, or the reasons why they are blocked."""

    type = "relay.autopilot.observed"
    spend: tuple[Spend, ...] = ()
    """All that these agents have spent so far."""
    blocked: dict[BuilderSeat, str] = {}


class AutopilotStopping(Event):
    """The autopilot is releasing its agents."""

    type = "relay.autopilot.stopping"
    cause: StopCause
    reason: str
    refusal: Problem | None = None


class AutopilotStopped(Event):
    """The autopilot's agents have ended."""

    type = "relay.autopilot.stopped"


# The events of a workspace's plan, and of its template store


class PlanSet(Event):
    """The workspace's plan was set."""

    type = "relay.plan.set"
    plan: Plan
    allowance: int


class RelayCounted(Event):
    """A new Relay counts towards the month's allowance."""

    type = "relay.plan.counted"
    relay_id: str


class TemplateSaved(Event):
    """A template was saved, in place of any other of its name."""

    type = "relay.shelf.template_saved"
    template: Template


class PresetSaved(Event):
    """A preset was saved, in place of any other of its name."""

    type = "relay.shelf.preset_saved"
    preset: Preset


class SavedDeleted(Event):
    """A template or a preset was deleted."""

    type = "relay.shelf.deleted"
    kind: SavedKind
    name: str
