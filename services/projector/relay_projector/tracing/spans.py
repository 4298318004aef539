"""The `Span` that trackers make, and the `Tracker` protocol.

Trackers are pure, and a span's id comes from its event. So the same events always give the same
spans, and a span that is sent twice is the same span.
"""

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
"""A span's attributes. One whose value is None is left out."""

STATUS = "relay.status"
ERROR_MESSAGE = "relay.error.message"
_SERVICE_OF_ACTOR: dict[str, Service] = {
    "orchestrator": "orchestrator",
    "trigger": "orchestrator",
    "planrelay": "planrelay",
    "router": "router",
    "spawner": "spawner",
}


@dataclass(slots=True)
class Span:
    """One span, free of OpenTelemetry's types."""

    name: str
    service: Service
    """The service to which the span is credited."""
    context: TraceContext
    parent_id: str | None
    start: datetime
    end: datetime
    shared: Attributes
    """The attributes of all the spans of a stream, by which a search finds the parts of a trace."""
    attributes: Attributes = field(default_factory=dict)
    content: dict[str, Content | str | None] = field(default_factory=dict)
    """Attributes that people, programs or models wrote. They are sent only if the settings say so.
    """
    kind: Literal["INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"] = "INTERNAL"
    error: str | None = None
    forked_from: Stream | None = None
    """The parent run, on the root span of a fork."""
    link: TraceContext | None = None
    """The root span of `forked_from`, once the tracer has looked it up."""

    @staticmethod
    def root(name: str, service: Service, stream: Stream, traceparent: str, at: datetime) -> "Span":
        """Begin the span of a whole stream, below the caller's `traceparent`."""
        caller = TraceContext.of(traceparent)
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
        """Begin a child span at an event, whose version makes the span's id unique."""
        return Span(
            name=name,
            service=service or self.service,
            context=self.context.child(recorded.version, name),
            parent_id=self.context.span_id,
            start=recorded.time,
            end=recorded.time,
            shared=self.shared,
            attributes=attributes or {},
        )

    def request(
        self, name: str, recorded: RecordedEvent, attributes: Attributes | None = None
    ) -> "Span":
        """Return an instant child span for a command, at the service that took it in."""
        role = recorded.actor.partition(":")[0]
        all_attributes = {"relay.actor": role, **(attributes or {})}
        span = self.child(name, recorded, all_attributes, _SERVICE_OF_ACTOR.get(role, "gateway"))
        span.kind = "SERVER" if span.service == "gateway" else "INTERNAL"
        return span

    def ended(
        self, at: datetime, status: str | None = None, failure: Failure | None = None
    ) -> Self:
        """End the span, mark it as an error if it failed or was lost, and return it."""
        self.end = max(at, self.start)  # The start and the end may come from two hosts' clocks.
        self.attributes[STATUS] = status
        if status in ("failed", "lost"):
            self.error = failure.code.value if failure else status.upper()
            self.content[ERROR_MESSAGE] = failure.message if failure else None
        return self


class Tracker(Protocol):
    """Keeps the open spans of one stream. It is given every event, the first one included."""

    @property
    def is_at_rest(self) -> bool:
        """Whether more events are unlikely, so that the tracker need not be kept."""

    def take(self, recorded: RecordedEvent, event: Event) -> Iterable[Span]:
        """Take in the stream's next event, and return the spans that the event ends."""
