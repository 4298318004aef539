"""What happens to messages, mailboxes and channels."""

from collections.abc import Sequence
from datetime import datetime

from relay_proto.agents.values import AgentEndStatus
from relay_proto.content import Content
from relay_proto.messages.values import DeadLetterRef, DeliveryState, Message, Party
from relay_proto.streams import Event


class MessageSent(Event):
    type = "relay.message.sent"
    letter: Message
    recipients: tuple[Party, ...]
    resends: DeadLetterRef | None = None

    def contents(self) -> Sequence[Content | None]:
        return (self.letter.text,)


class MessageQueued(Event):
    type = "relay.mailbox.queued"
    recipient: str
    letter: Message
    exchanges: int = 0
    """How many messages in a row its sender and recipient have answered each other with."""
    not_before: datetime | None = None
    held: bool = False

    def contents(self) -> Sequence[Content | None]:
        return (self.letter.text,)


class DeliveryStateChanged(Event):
    type = "relay.mailbox.moved"
    recipient: str
    message_ids: tuple[str, ...]
    state: DeliveryState
    reason: str | None = None
    life: int | None = None
    """Of the agent, when they are injected."""


class LoopThrottleApplied(Event):
    type = "relay.mailbox.brake_applied"
    recipient: str
    sender: str
    exchanges: int


class LoopThrottleLifted(Event):
    type = "relay.mailbox.brake_lifted"
    message_ids: tuple[str, ...]
    """Those that were held."""


class RecipientEnded(Event):
    """A life of the mailbox's agent has ended."""

    type = "relay.mailbox.reader_left"
    life: int
    for_good: AgentEndStatus | None = None


class PersonAdded(Event):
    type = "relay.directory.person_added"
    name: str


class ChannelCreated(Event):
    type = "relay.directory.channel_created"
    channel: str


class MembershipChanged(Event):
    type = "relay.directory.membership_changed"
    channel: str
    member: Party
    joined: bool
