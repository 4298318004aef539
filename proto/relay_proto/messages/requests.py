"""The bodies of the HTTP routes for messages and channels."""

from pydantic import Field

from relay_proto.agents.values import ChannelName
from relay_proto.fields import InputModel, Label, Name
from relay_proto.messages.values import DeliveryMode, ThreadId
from relay_proto.model import Slug

MAX_MESSAGES = 100


class SendRequest(InputModel):
    to: Label
    text: str
    thread: ThreadId | None = None
    mode: DeliveryMode = "wait"
    sender: Name | None = None
    """A person or a program, who gets a mailbox. By default `user`, or the token's agent."""


class BatchRequest(InputModel):
    messages: tuple[SendRequest, ...] = Field(min_length=1, max_length=MAX_MESSAGES)


class ReadRequest(InputModel):
    """The reader has these messages, so they are confirmed."""

    message_ids: tuple[Slug, ...] = Field(max_length=1000)
    reader: Name | None = None


class ResendRequest(InputModel):
    message_id: Slug
    recipient_id: Slug


class ChannelRequest(InputModel):
    name: ChannelName
