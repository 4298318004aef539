"""Makes the spans of a Relay: its phases, its turns, and what is done to its contract."""

from collections.abc import Iterator

from relay_projector.tracing import genai
from relay_projector.tracing.spans import Attributes, Span
from relay_proto.planrelay.events import (
    STATUS_AFTER,
    AuthorizationsSet,
    ContractReviewed,
    ContractSubmitted,
    RelayCreated,
    RelayStalled,
    SeatTaken,
    TurnTaken,
)
from relay_proto.planrelay.values import FINAL_STATUSES, RelayStatus
from relay_proto.streams import Event, RecordedEvent, Stream

SEAT = "relay.seat"
CONTRACT = "relay.contract.hash"


class RelayTracker:
    """The `Tracker` for a Relay's stream."""

    def __init__(self, recorded: RecordedEvent, created: RelayCreated) -> None:
        stream = Stream.of(recorded.stream)
        name = "invoke_workflow planrelay"
        self._root = Span.root(name, "planrelay", stream, recorded.traceparent, recorded.time)
        self._root.attributes |= genai.workflow("planrelay")
        self._root.content["relay.relay.title"] = created.setup.title
        self._open_workflow: Span | None = self._root
        """The span that the next outcome ends. A reopened Relay gets a new one below the root."""
        self._phase: Span | None = None
        self._turn_began = recorded.time

    @property
    def is_at_rest(self) -> bool:
        return not self._open_workflow

    def take(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        if status := STATUS_AFTER.get(type(event)):
            yield from self._move_to(status, recorded)
        parent = self._phase or self._root
        match event:
            case RelayCreated():
                yield parent.request("create", recorded)
            case SeatTaken():
                yield parent.request("join", recorded, {SEAT: event.seat})
            case TurnTaken():
                yield self._turn_span(parent, recorded, event)
            case RelayStalled():
                yield parent.child("stalled", recorded, {SEAT: event.seat})
            case ContractSubmitted():
                yield parent.request("submit contract", recorded, {CONTRACT: event.hash})
            case ContractReviewed():
                attributes: Attributes = {
                    CONTRACT: event.hash,
                    "relay.contract.accepted": event.accept,
                }
                yield parent.request("review contract", recorded, attributes)
            case AuthorizationsSet():
                flags = {f"relay.authorized.{name}": given for name, given in event.authorizations}
                yield parent.request("authorize", recorded, flags)

    def _move_to(self, status: RelayStatus, recorded: RecordedEvent) -> Iterator[Span]:
        """End the current phase, and begin the next or end the workflow with its outcome."""
        if self._phase:
            yield self._phase.ended(recorded.time)
        workflow = self._open_workflow or self._root.child(
            self._root.name, recorded, genai.workflow("planrelay")
        )
        if status in FINAL_STATUSES:
            self._open_workflow = self._phase = None
            yield workflow.ended(recorded.time, status)
        else:
            self._open_workflow = workflow
            self._phase = workflow.child(status, recorded)
            self._turn_began = recorded.time

    def _turn_span(self, parent: Span, recorded: RecordedEvent, turn: TurnTaken) -> Span:
        """Return the span of a turn, which begins when it became the seat's turn."""
        attributes: Attributes = {
            SEAT: turn.seat,
            "relay.turn": turn.turn,
            "relay.turn.converged": turn.converged,
        }
        span = parent.child(f"turn {turn.seat}", recorded, attributes)
        span.start = self._turn_began
        self._turn_began = recorded.time
        span.content[genai.OUTPUT] = turn.message
        return span.ended(recorded.time)
