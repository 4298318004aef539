"""The spans of a Relay: its phases, its turns, and what is done to its contract."""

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

SEAT, CONTRACT = "relay.seat", "relay.contract.hash"


class RelayTracker:
    def __init__(self, recorded: RecordedEvent, created: RelayCreated) -> None:
        stream, name = Stream.of(recorded.stream), "invoke_workflow planrelay"
        self._root = Span.root(name, "planrelay", stream, recorded.traceparent, recorded.time)
        self._root.attributes |= genai.workflow("planrelay")
        self._root.content["relay.relay.title"] = created.setup.title
        self._sitting: Span | None = self._root
        """Ends with an outcome. If the Relay is taken up again, another begins below the root."""
        self._phase: Span | None = None
        self._turn_began = recorded.time

    @property
    def is_at_rest(self) -> bool:
        return not self._sitting

    def take(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        if status := STATUS_AFTER.get(type(event)):
            yield from self._move_to(status, recorded)
        around = self._phase or self._root
        match event:
            case RelayCreated():
                yield around.request("create", recorded)
            case SeatTaken():
                yield around.request("join", recorded, {SEAT: event.seat})
            case TurnTaken():
                yield self._turn(around, recorded, event)
            case RelayStalled():
                yield around.child("stalled", recorded, {SEAT: event.seat})
            case ContractSubmitted():
                yield around.request("submit contract", recorded, {CONTRACT: event.hash})
            case ContractReviewed():
                facts: Attributes = {CONTRACT: event.hash, "relay.contract.accepted": event.accept}
                yield around.request("review contract", recorded, facts)
            case AuthorizationsSet():
                flags = {f"relay.authorized.{name}": given for name, given in event.authorizations}
                yield around.request("authorize", recorded, flags)

    def _move_to(self, status: RelayStatus, recorded: RecordedEvent) -> Iterator[Span]:
        if self._phase:
            yield self._phase.ended(recorded.time)
        sitting = self._sitting or self._root.child(
            self._root.name, recorded, genai.workflow("planrelay")
        )
        if status in FINAL_STATUSES:
            self._sitting = self._phase = None
            yield sitting.ended(recorded.time, status)
        else:
            self._sitting, self._phase = sitting, sitting.child(status, recorded)
            self._turn_began = recorded.time

    def _turn(self, around: Span, recorded: RecordedEvent, turn: TurnTaken) -> Span:
        """From when it became the seat's turn."""
        facts: Attributes = {
            SEAT: turn.seat,
            "relay.turn": turn.turn,
            "relay.turn.converged": turn.converged,
        }
        span = around.child(f"turn {turn.seat}", recorded, facts)
        span.start, self._turn_began = self._turn_began, recorded.time
        span.content[genai.OUTPUT] = turn.message
        return span.ended(recorded.time)
