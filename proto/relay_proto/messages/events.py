"""The events of three kinds of stream: a message's, a mailbox's, and a workspace's directory's."""

from collections.abc import Sequence
from datetime import datetime

from relay_proto.agents.values import AgentEndStatus
from relay_proto.content import Content
from relay_proto.messages.values import DeadLetterRef, DeliveryState, Message, Party
from relay_proto.streams import Event


class MessageSent(Event):
    """A message was stored, for these recipients."""

    type = "relay.message.sent"
    letter: Message
    recipients: tuple[Party, ...]
    resends: DeadLetterRef | None = None
    """The dead letter that this message sends again."""

    def contents(self) -> Sequence[Content | None]:
        return (self.letter.text,)


class MessageQueued(Event):
    """A message has entered a mailbox."""

    type = "relay.mailbox.queued"
    recipient: str
    letter: Message
    exchanges: int = 0
    """How many messages in a row its sender and recipient have answered each other with."""
    not_before: datetime | None = None
    """The earliest time of delivery, if the loop throttle slows the message."""
    held: bool = False
    """The loop throttle holds the message until it is lifted."""

    def contents(self) -> Sequence[Content | None]:
        return (self.letter.text,)


class DeliveryStateChanged(Event):
    """Some messages in a mailbox have reached a new delivery state."""

    type = "relay.mailbox.moved"
    recipient: str
    message_ids: tuple[str, ...]
    state: DeliveryState
    reason: str | None = None
    life: int | None = None
    """The number of the agent's incarnation, when the messages are injected."""


class LoopThrottleApplied(Event):
    """Two agents have answered each other too often, so the sender's messages are now held."""

    type = "relay.mailbox.brake_applied"
    recipient: str
    sender: str
    exchanges: int


class LoopThrottleLifted(Event):
    """The loop throttle has let a mailbox's held messages go on."""

    type = "relay.mailbox.brake_lifted"
    message_ids: tuple[str, ...]
    """The messages that were held."""


class RecipientEnded(Event):
    """An incarnation of the mailbox's agent has ended."""

    type = "relay.mailbox.reader_left"
    life: int
    """The number of the incarnation."""
    for_good: AgentEndStatus | None = None
    """How the agent has ended, if it will not be restarted."""


class PersonAdded(Event):
    """A person or a program has got a mailbox."""

    type = "relay.directory.person_added"
    name: str


class ChannelCreated(Event):
    """A channel was created."""

    type = "relay.directory.channel_created"
    channel: str


class MembershipChanged(Event):
    """A party has joined or left a channel."""

    type = "relay.directory.membership_changed"
    channel: str
    member: Party
    joined: bool
