"""The rows of messages and their deliveries."""

from collections.abc import Iterator
from typing import Any

from relay_projector.tables import RowChange
from relay_proto.messages.events import (
    DeliveryStateChanged,
    LoopThrottleLifted,
    MessageQueued,
    MessageSent,
)
from relay_proto.streams import RecordedEvent, Stream

HELD = "It is held, since the two keep answering each other. A person's message lets it go on."


def project(recorded: RecordedEvent) -> Iterator[RowChange]:
    _, owner, workspace = Stream.of(recorded.stream)

    def delivery(message_id: str, recipient_id: str = owner, **columns: Any) -> RowChange:
        return RowChange("deliveries", (workspace, message_id, recipient_id), columns)

    match event := recorded.event():
        case MessageSent(letter=letter):
            yield RowChange("messages", (workspace, letter.id), _message(recorded, event))
            for party in event.recipients:
                first = {"position": recorded.position, "recipient": party.name, "state": "queued"}
                yield delivery(letter.id, party.id, **first)
            if dead := event.resends:
                yield delivery(dead.message_id, dead.recipient_id, resent_as=letter.id)
        case MessageQueued(held=True):
            yield delivery(event.letter.id, reason=HELD)
        case LoopThrottleLifted():
            yield from (delivery(id, reason=None) for id in event.message_ids)
        case DeliveryStateChanged():
            for id in event.message_ids:
                yield delivery(id, state=event.state, reason=event.reason)


def _message(recorded: RecordedEvent, sent: MessageSent) -> dict[str, Any]:
    letter = sent.letter
    return {
        "position": recorded.position,
        "sender": letter.sender.name,
        "sender_id": letter.sender.id,
        "address": letter.to,
        "thread": letter.thread,
        "mode": letter.mode,
        "text": letter.text.text,
        "blob": letter.text.blob,
        "time": recorded.time,
    }
