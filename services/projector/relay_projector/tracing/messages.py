"""Makes the spans of a message: its sending, and its delivery to each recipient."""

from collections.abc import Iterator

from relay_projector.tracing.spans import ERROR_MESSAGE, Span
from relay_proto.messages.events import DeliveryStateChanged, MessageQueued, MessageSent
from relay_proto.messages.values import UNSETTLED, Message, message_stream
from relay_proto.streams import Event, RecordedEvent, Stream


class MessageTracker:
    """The `Tracker` for a message's stream, or for a mailbox's.

    One append writes to both, under one trace context. So a mailbox's tracker can work out the
    sending span that is the parent of each delivery.
    """

    def __init__(self, recorded: RecordedEvent, first: Event) -> None:
        self._deliveries: dict[str, Span] = {}
        self.is_at_rest = isinstance(first, MessageSent)

    def take(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        match event:
            case MessageSent():
                span = _send_span(recorded, event.letter)
                span.content["relay.message.text"] = event.letter.text
                yield span
            case MessageQueued():
                self._deliveries[event.letter.id] = _delivery_span(recorded, event)
            case DeliveryStateChanged() if event.state not in UNSETTLED:
                for message_id in event.message_ids:
                    if delivery := self._deliveries.pop(message_id, None):
                        delivery.ended(recorded.time, event.state)
                        delivery.content[ERROR_MESSAGE] = event.reason
                        yield delivery


def _send_span(recorded: RecordedEvent, message: Message) -> Span:
    stream = message_stream(Stream.of(recorded.stream).workspace, message.id)
    span = Span.root("send", "router", stream, recorded.traceparent, recorded.time)
    span.kind = "PRODUCER"
    span.attributes = {
        "messaging.system.name": "relay",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": message.to,
        "messaging.message.id": message.id,
        "relay.message.sender": message.sender.name,
    }
    return span


def _delivery_span(recorded: RecordedEvent, queued: MessageQueued) -> Span:
    sending = _send_span(recorded, queued.letter)
    attributes = {
        "messaging.operation.name": "deliver",
        "messaging.operation.type": "process",
        "relay.message.recipient": queued.recipient,
    }
    span = sending.child("deliver", recorded, sending.attributes | attributes)
    span.kind = "CONSUMER"
    span.context = sending.context.child(recorded.stream)
    return span
