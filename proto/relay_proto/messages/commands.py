"""What the router is asked."""

from datetime import datetime

from relay_proto import subjects
from relay_proto.content import Content
from relay_proto.messages.values import DeadLetterRef, DeliveryMode, DeliveryReceipt, Message, Party
from relay_proto.messages.views import ChannelList, SendReceipt
from relay_proto.model import Model, Slug
from relay_proto.streams import AnswerT, Command, Done


class SendMessage(Command[SendReceipt]):
    subject = subjects.command("router", "send")
    message_id: Slug
    sender: Party
    to: str
    text: Content
    thread: str | None = None
    mode: DeliveryMode = "wait"


class ResendDeadLetter(Command[SendReceipt]):
    subject = subjects.command("router", "resend")
    letter: DeadLetterRef


class ForwardMail(Command[Done]):
    """Send what a step's earlier agent did not get to the agent of the step's next attempt."""

    subject = subjects.command("router", "forward")
    timeout_seconds = 30
    earlier_id: Slug
    earlier_life: int
    recipient: Party
    unanswered: tuple[str, ...] = ()
    """Messages of a turn that a usage limit cut off. Some CLIs drop them from the conversation."""


class MailboxCommand(Command[AnswerT]):
    party_id: Slug


class MailboxBacklog(Model):
    """What is in a mailbox and not held by the brake."""

    version: int = 0
    """Of the mailbox's stream, as of this answer."""
    queued: int = 0
    injected: int = 0
    steers: bool = False
    due_at: datetime | None = None
    """When the first that is queued may be taken, if the brake slows it."""


class TakenMessages(Model):
    letters: tuple[Message, ...]
    left: MailboxBacklog


class PeekMailbox(MailboxCommand[MailboxBacklog]):
    subject = subjects.command("router", "peek")


class TakeMessages(MailboxCommand[TakenMessages]):
    """They are stored as injected before the spawner gets them, so none is typed twice."""

    subject = subjects.command("router", "take")
    life: int


class SettleMessages(MailboxCommand[MailboxBacklog]):
    subject = subjects.command("router", "settle")
    life: int
    message_ids: tuple[str, ...]
    receipt: DeliveryReceipt


class ConfirmMessages(MailboxCommand[Done]):
    """The mailbox's owner says that they have arrived."""

    subject = subjects.command("router", "read")
    message_ids: tuple[str, ...]


class FetchedMessages(Model):
    message_ids: tuple[str, ...]
    cursor: int


class FetchMessages(MailboxCommand[FetchedMessages]):
    """Hands mail to its owner. It is then unconfirmed, is not typed, and is handed out again."""

    subject = subjects.command("router", "fetch")
    limit: int
    cursor: int = 0
    """That of an earlier answer, which confirms what it held."""


class SetMembership(Command[Done]):
    subject = subjects.command("router", "membership")
    channel: str
    member: str
    joined: bool


class AddPerson(Command[Done]):
    """From now on, a person or a program of that name can be written to."""

    subject = subjects.command("router", "add_person")
    name: str


class CreateChannel(Command[Done]):
    subject = subjects.command("router", "create_channel")
    channel: str


class ListChannels(Command[ChannelList]):
    subject = subjects.command("router", "channels")
