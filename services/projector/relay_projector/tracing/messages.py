"""The spans of a message: its sending, and its delivery to each recipient."""

from collections.abc import Iterator

from relay_projector.tracing.spans import ERROR_MESSAGE, Span
from relay_proto.messages.events import DeliveryStateChanged, MessageQueued, MessageSent
from relay_proto.messages.values import UNSETTLED, Message, message_stream
from relay_proto.streams import Event, RecordedEvent, Stream


class MessageTracker:
    """For a message's stream, or a mailbox's. One append writes both, under one trace context."""

    def __init__(self, recorded: RecordedEvent, first: Event) -> None:
        self._deliveries: dict[str, Span] = {}
        self.is_at_rest = isinstance(first, MessageSent)

    def take(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        match event:
            case MessageSent(letter=letter):
                span = _sending(recorded, letter)
                span.content["relay.message.text"] = letter.text
                yield span
            case MessageQueued():
                self._deliveries[event.letter.id] = _delivery(recorded, event)
            case DeliveryStateChanged() if event.state not in UNSETTLED:
                for id in event.message_ids:
                    if delivery := self._deliveries.pop(id, None):
                        delivery.ended(recorded.time, event.state)
                        delivery.content[ERROR_MESSAGE] = event.reason
                        yield delivery


def _sending(recorded: RecordedEvent, letter: Message) -> Span:
    stream = message_stream(Stream.of(recorded.stream).workspace, letter.id)
    span = Span.root("send", "router", stream, recorded.traceparent, recorded.time)
    span.kind = "PRODUCER"
    span.attributes = {
        "messaging.system.name": "relay",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": letter.to,
        "messaging.message.id": letter.id,
        "relay.message.sender": letter.sender.name,
    }
    return span


def _delivery(recorded: RecordedEvent, queued: MessageQueued) -> Span:
    sending = _sending(recorded, queued.letter)
    facts = {
        "messaging.operation.name": "deliver",
        "messaging.operation.type": "process",
        "relay.message.recipient": queued.recipient,
    }
    span = sending.child("deliver", recorded, sending.attributes | facts)
    span.kind, span.context = "CONSUMER", sending.context.child(recorded.stream)
    return span
