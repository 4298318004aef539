"""What callers are told of messages and channels."""

from datetime import datetime

from relay_proto.errors import Problem
from relay_proto.messages.values import UNSETTLED, DeliveryMode, DeliveryState
from relay_proto.model import Model


class SendReceipt(Model):
    """It is stored. That says nothing yet of its delivery."""

    id: str
    recipients: tuple[str, ...]
    held: tuple[str, ...] = ()
    """The recipients for whom the brake holds it."""
    failed: tuple[str, ...] = ()
    """The recipients whose mailboxes are full. For them it is a dead letter."""


class SentBatch(Model):
    results: tuple[SendReceipt | Problem, ...]
    """For each message, in the order given: that it is stored, or why it was refused."""


class Delivery(Model):
    recipient: str
    recipient_id: str
    state: DeliveryState
    reason: str | None = None
    """Why it is held, unconfirmed or failed."""
    resent_as: str | None = None


class MessageView(Model):
    id: str
    sender: str
    to: str
    thread: str | None = None
    mode: DeliveryMode
    text: str
    time: datetime
    deliveries: list[Delivery]

    @property
    def settled(self) -> bool:
        return not any(delivery.state in UNSETTLED for delivery in self.deliveries)


class MessagePage(Model):
    messages: list[MessageView]
    """The oldest first."""
    cursor: str
    """Send it as `after` to get what follows."""


class ChannelView(Model):
    name: str
    members: list[str]


class ChannelList(Model):
    channels: list[ChannelView]
