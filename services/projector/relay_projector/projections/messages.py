"""The rows of messages and their deliveries."""

from collections.abc import Iterator
from typing import Any

from relay_projector.projections.rows import Put
from relay_proto.messages.events import BrakeLifted, MailMoved, MailQueued, MessageSent
from relay_proto.streams import Recorded, Stream

HELD = "It is held, since the two keep answering each other. A person's message lets it go on."


def project(recorded: Recorded) -> Iterator[Put]:
    _, owner, workspace = Stream.of(recorded.stream)

    def delivery(message_id: str, recipient_id: str = owner, **columns: Any) -> Put:
        return Put("deliveries", (workspace, message_id, recipient_id), columns)

    match event := recorded.event():
        case MessageSent(letter=letter):
            yield Put("messages", (workspace, letter.id), _message(recorded, event))
            for party in event.recipients:
                first = {"position": recorded.position, "recipient": party.name, "state": "queued"}
                yield delivery(letter.id, party.id, **first)
            if dead := event.resends:
                yield delivery(dead.message_id, dead.recipient_id, resent_as=letter.id)
        case MailQueued(held=True):
            yield delivery(event.letter.id, reason=HELD)
        case BrakeLifted():
            yield from (delivery(id, reason=None) for id in event.message_ids)
        case MailMoved():
            for id in event.message_ids:
                yield delivery(id, state=event.state, reason=event.reason)


def _message(recorded: Recorded, sent: MessageSent) -> dict[str, Any]:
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
