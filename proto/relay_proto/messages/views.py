"""What callers are told of messages, their deliveries and channels."""

from datetime import datetime

from relay_proto.errors import Problem
from relay_proto.messages.values import UNSETTLED, DeliveryMode, DeliveryState
from relay_proto.model import Model


class SendReceipt(Model):
    """A message is stored. That says nothing yet of its delivery."""

    id: str
    """The message's id."""
    recipients: tuple[str, ...]
    """The names of its recipients."""
    held: tuple[str, ...] = ()
    """The recipients for whom the loop throttle holds the message."""
    failed: tuple[str, ...] = ()
    """The recipients whose mailboxes are full. For them it is a dead letter."""


class SentBatch(Model):
    """The response to a batch of messages."""

    results: tuple[SendReceipt | Problem, ...]
    """For each message, in the order given: that it is stored, or why it was refused."""


class Delivery(Model):
    """How far a message has got with one recipient."""

    recipient: str
    """The recipient's name."""
    recipient_id: str
    """The id of the recipient's mailbox."""
    state: DeliveryState
    """`queued` or `injected`, and at last `confirmed`, `unconfirmed` or `failed`."""
    reason: str | None = None
    """Why the message is held, unconfirmed or failed."""
    resent_as: str | None = None
    """The id of the message that sent this dead letter again."""


class MessageView(Model):
    """A message, with its delivery to each recipient."""

    id: str
    """The message's id, which a reply can give as its `thread`."""
    sender: str
    """The sender's name."""
    to: str
    """A name, `#channel` or `*`."""
    thread: str | None = None
    """The id of the message that began its thread, or any short label."""
    mode: DeliveryMode
    """`wait`, or `steer` if it interrupts the recipient's turn."""
    text: str
    """The text, as it was sent."""
    time: datetime
    """When it was stored."""
    deliveries: list[Delivery]
    """How far it has got with each recipient."""

    @property
    def settled(self) -> bool:
        """Whether no delivery is still queued or being typed."""
        return not any(delivery.state in UNSETTLED for delivery in self.deliveries)


class MessagePage(Model):
    """A page of messages."""

    messages: list[MessageView]
    """The messages, the oldest first."""
    cursor: str
    """Send this as `after` to get the messages that follow."""


class ChannelView(Model):
    """A channel."""

    name: str
    """The channel's name."""
    members: list[str]
    """The names of its members."""


class ChannelList(Model):
    """A workspace's channels."""

    channels: list[ChannelView]
