"""A span, as the rules make it. They are pure: the same events always give the same spans."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol, Self

from relay_proto.content import Content
from relay_proto.runs.failures import Failure
from relay_proto.streams import Event, RecordedEvent, Stream
from relay_proto.traces import TraceContext, root_span

Service = Literal["gateway", "orchestrator", "planrelay", "router", "spawner"]
Attributes = dict[str, str | int | float | bool | None]
"""One that is None is left out."""

STATUS, ERROR_MESSAGE = "relay.status", "relay.error.message"
_ACTORS: dict[str, Service] = {
    "orchestrator": "orchestrator",
    "trigger": "orchestrator",
    "planrelay": "planrelay",
    "router": "router",
    "spawner": "spawner",
}


@dataclass(slots=True)
class Span:
    name: str
    service: Service
    context: TraceContext
    parent_id: str | None
    start: datetime
    end: datetime
    shared: Attributes
    """What all the spans of a stream carry, so that a search finds the parts of a long trace."""
    attributes: Attributes = field(default_factory=dict)
    content: dict[str, Content | str | None] = field(default_factory=dict)
    """Attributes that people, programs or models wrote. They are sent only if asked for."""
    kind: Literal["INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"] = "INTERNAL"
    error: str | None = None
    forked_from: Stream | None = None
    link: TraceContext | None = None
    """The root span of that run, once it has been looked up."""

    @staticmethod
    def root(name: str, service: Service, stream: Stream, under: str, at: datetime) -> "Span":
        caller = TraceContext.of(under)
        context = root_span(caller.traceparent, stream.category, stream.id)
        parent_id = None if caller.is_placeholder else caller.span_id
        shared: Attributes = {
            "relay.workspace": stream.workspace,
            f"relay.{stream.category}.id": stream.id,
        }
        return Span(name, service, context, parent_id, at, at, shared)

    def child(
        self,
        name: str,
        recorded: RecordedEvent,
        attributes: Attributes | None = None,
        service: Service | None = None,
    ) -> "Span":
        """It begins with that event. Its id comes from the event's version, and so is its own."""
        context, at = self.context.child(recorded.version, name), recorded.time
        by, parent_id = service or self.service, self.context.span_id
        return Span(name, by, context, parent_id, at, at, self.shared, attributes or {})

    def request(
        self, name: str, recorded: RecordedEvent, attributes: Attributes | None = None
    ) -> "Span":
        """The moment of a command, at the service that took it in."""
        role = recorded.actor.partition(":")[0]
        facts = {"relay.actor": role, **(attributes or {})}
        span = self.child(name, recorded, facts, _ACTORS.get(role, "gateway"))
        span.kind = "SERVER" if span.service == "gateway" else "INTERNAL"
        return span

    def ended(self, at: datetime, status: str | None = None, why: Failure | None = None) -> Self:
        self.end = max(at, self.start)  # The two may come from the clocks of two hosts.
        self.attributes[STATUS] = status
        if status in ("failed", "lost"):
            self.error = why.code.value if why else status.upper()
            self.content[ERROR_MESSAGE] = why.message if why else None
        return self


class Tracker(Protocol):
    """Keeps the open spans of one stream. It is given every event, the first one included."""

    @property
    def is_at_rest(self) -> bool:
        """More events are unlikely, so it need not be kept."""

    def take(self, recorded: RecordedEvent, event: Event) -> Iterable[Span]:
        """The spans that this event ends."""
