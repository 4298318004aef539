"""The bodies of the HTTP routes for messages and channels."""

from pydantic import Field

from relay_proto.agents.values import Channel
from relay_proto.fields import Definition, Label, Name
from relay_proto.messages.values import Mode, Thread
from relay_proto.model import Slug

MAX_MESSAGES = 100


class SendRequest(Definition):
    to: Label
    text: str
    thread: Thread | None = None
    mode: Mode = "wait"
    sender: Name | None = None
    """A person or a program, who gets a mailbox. By default `user`, or the token's agent."""


class BatchRequest(Definition):
    messages: tuple[SendRequest, ...] = Field(min_length=1, max_length=MAX_MESSAGES)


class ReadRequest(Definition):
    """The reader has these messages, so they are confirmed."""

    message_ids: tuple[Slug, ...] = Field(max_length=1000)
    reader: Name | None = None


class ResendRequest(Definition):
    message_id: Slug
    recipient_id: Slug


class ChannelRequest(Definition):
    name: Channel
