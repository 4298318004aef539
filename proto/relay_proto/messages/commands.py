"""The commands that the router takes, and the answers that only services read.

The gateway sends messages and manages channels. A spawner takes an agent's messages from its
mailbox, and settles each with a receipt.
"""

from datetime import datetime

from relay_proto import subjects
from relay_proto.content import Content
from relay_proto.messages.values import DeadLetterRef, DeliveryMode, DeliveryReceipt, Message, Party
from relay_proto.messages.views import ChannelList, SendReceipt
from relay_proto.model import Model, Slug
from relay_proto.streams import AnswerT, Command, Done


class SendMessage(Command[SendReceipt]):
    """Store a message, and queue it in the mailbox of each recipient."""

    subject = subjects.command("router", "send")
    message_id: Slug
    sender: Party
    to: str
    text: Content
    thread: str | None = None
    mode: DeliveryMode = "wait"


class ResendDeadLetter(Command[SendReceipt]):
    """Send a dead letter again, to whoever has its recipient's name now."""

    subject = subjects.command("router", "resend")
    letter: DeadLetterRef


class ForwardMessages(Command[Done]):
    """Send what a step's earlier agent did not get to the agent of the step's next attempt."""

    subject = subjects.command("router", "forward")
    timeout_seconds = 30
    earlier_id: Slug
    earlier_life: int
    """The number of the earlier agent's last incarnation."""
    recipient: Party
    unanswered: tuple[str, ...] = ()
    """Messages of a turn that a usage limit cut off. Some CLIs drop them from the conversation."""


class MailboxCommand(Command[AnswerT]):
    """A command about one party's mailbox."""

    party_id: Slug


class MailboxBacklog(Model):
    """Counts the messages in a mailbox that the loop throttle does not hold."""

    version: int = 0
    """The version of the mailbox's stream, as of this answer."""
    queued: int = 0
    injected: int = 0
    steers: bool = False
    """Whether a queued message is to interrupt the agent's turn."""
    due_at: datetime | None = None
    """When the first queued message may be taken, if the loop throttle slows it."""


class TakenMessages(Model):
    """The messages to type as one turn, and what is left in the mailbox."""

    letters: tuple[Message, ...]
    left: MailboxBacklog


class PeekMailbox(MailboxCommand[MailboxBacklog]):
    """Count what a mailbox holds. This changes nothing."""

    subject = subjects.command("router", "peek")


class TakeMessages(MailboxCommand[TakenMessages]):
    """Take the next messages for an agent to be typed.

    They are stored as injected before the spawner gets them, so that none is typed twice.
    """

    subject = subjects.command("router", "take")
    life: int
    """The number of the agent's incarnation."""


class SettleMessages(MailboxCommand[MailboxBacklog]):
    """Report what became of messages that were taken."""

    subject = subjects.command("router", "settle")
    life: int
    """The number of the incarnation that took them."""
    message_ids: tuple[str, ...]
    receipt: DeliveryReceipt


class ConfirmMessages(MailboxCommand[Done]):
    """Confirm, as the mailbox's owner, that these messages have arrived."""

    subject = subjects.command("router", "read")
    message_ids: tuple[str, ...]


class FetchedMessages(Model):
    """The ids of the fetched messages, and the cursor that confirms them."""

    message_ids: tuple[str, ...]
    cursor: int


class FetchMessages(MailboxCommand[FetchedMessages]):
    """Hand messages to the mailbox's owner.

    They are then unconfirmed, are not typed, and are handed out again until they are confirmed.
    """

    subject = subjects.command("router", "fetch")
    limit: int
    cursor: int = 0
    """The cursor of an earlier answer, which confirms the messages that it held."""


class SetMembership(Command[Done]):
    """Add a member to a channel, or remove one."""

    subject = subjects.command("router", "membership")
    channel: str
    member: str
    joined: bool


class AddPerson(Command[Done]):
    """Give a person or a program a mailbox, so that messages can be sent to that name."""

    subject = subjects.command("router", "add_person")
    name: str


class CreateChannel(Command[Done]):
    """Create a channel."""

    subject = subjects.command("router", "create_channel")
    channel: str


class ListChannels(Command[ChannelList]):
    """List the workspace's channels, with their members."""

    subject = subjects.command("router", "channels")
