"""The message decider. A message's stream is one event, and its deliveries are in mailboxes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import IdempotencyConflict
from relay_proto.messages.events import MessageSent
from relay_proto.messages.values import MESSAGE
from relay_proto.messages.views import SendReceipt
from relay_proto.streams import Command, Event


class Post(Command[SendReceipt]):
    """Store a message. The router enqueues it for each recipient in the same append."""

    sent: MessageSent
    failed: tuple[str, ...] = ()
    """The names of the recipients whose mailboxes are full."""


class MessageDecider(Decider[MessageSent]):
    """Stores a message once. The state is the event itself."""

    category = MESSAGE
    state_type = MessageSent

    def decide(
        self, state: MessageSent | None, command: Command[Any], now: datetime
    ) -> list[Event]:
        assert isinstance(command, Post)
        if state:
            raise IdempotencyConflict(f"It has been sent already, as {state.letter.id}.")
        return [command.sent]

    def evolve(self, state: MessageSent | None, event: Event, at: datetime) -> MessageSent:
        assert isinstance(event, MessageSent)
        return event

    def answer(
        self, state: MessageSent, command: Command[Any], events: Sequence[Event]
    ) -> SendReceipt:
        assert isinstance(command, Post)
        recipients = tuple(party.name for party in state.recipients)
        return SendReceipt(id=state.letter.id, recipients=recipients, failed=command.failed)

    def schedule(self, state: MessageSent, now: datetime) -> StreamSchedule:
        return StreamSchedule(closed=True)
