"""Projects the events of messages and mailboxes onto the tables `messages` and `deliveries`.

In these events, the field `letter` holds the message itself.
"""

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

HELD_REASON = (
    "It is held, since the two keep answering each other. A person's message lets it go on."
)


def project(recorded: RecordedEvent) -> Iterator[RowChange]:
    """Yield the row changes for one event of a message or a mailbox."""
    stream = Stream.of(recorded.stream)

    # A mailbox's stream has the id of the mailbox's owner. For a mailbox's events, the stream's id
    # is therefore the recipient's id.
    def delivery(message_id: str, recipient_id: str = stream.id, **columns: Any) -> RowChange:
        return RowChange("deliveries", (stream.workspace, message_id, recipient_id), columns)

    event = recorded.event()
    match event:
        case MessageSent():
            message_id = event.letter.id
            columns = _message_columns(recorded, event)
            yield RowChange("messages", (stream.workspace, message_id), columns)
            for party in event.recipients:
                yield delivery(
                    message_id,
                    party.id,
                    position=recorded.position,
                    recipient=party.name,
                    state="queued",
                )
            # If this message repeats a failed delivery, link that delivery to the new message.
            if dead_letter := event.resends:
                yield delivery(
                    dead_letter.message_id, dead_letter.recipient_id, resent_as=message_id
                )
        case MessageQueued(held=True):
            yield delivery(event.letter.id, reason=HELD_REASON)
        case LoopThrottleLifted():
            for message_id in event.message_ids:
                yield delivery(message_id, reason=None)
        case DeliveryStateChanged():
            for message_id in event.message_ids:
                yield delivery(message_id, state=event.state, reason=event.reason)


def _message_columns(recorded: RecordedEvent, sent: MessageSent) -> dict[str, Any]:
    message = sent.letter
    return {
        "position": recorded.position,
        "sender": message.sender.name,
        "sender_id": message.sender.id,
        "address": message.to,
        "thread": message.thread,
        "mode": message.mode,
        # A short text is inline, and a long text is a blob. The other column is null.
        "text": message.text.text,
        "blob": message.text.blob,
        "time": recorded.time,
    }
