"""The bodies of the HTTP requests about messages and channels."""

from pydantic import Field

from relay_proto.agents.values import ChannelName
from relay_proto.fields import InputModel, Label, Name
from relay_proto.messages.values import DeliveryMode, ThreadId
from relay_proto.model import Slug

MAX_MESSAGES = 100


class SendRequest(InputModel):
    """Send a message."""

    to: Label
    """A name, `#channel`, or `*` for every live agent."""
    text: str
    thread: ThreadId | None = None
    """The id of the message that began the thread, or any short label."""
    mode: DeliveryMode = "wait"
    """`wait` delivers once the agent is idle. `steer` interrupts its turn first."""
    sender: Name | None = None
    """A person or a program, who gets a mailbox. By default `user`, or the token's agent."""


class BatchRequest(InputModel):
    """Send several messages. Each is stored or refused by itself."""

    messages: tuple[SendRequest, ...] = Field(min_length=1, max_length=MAX_MESSAGES)


class ReadRequest(InputModel):
    """Confirm that the reader has these messages."""

    message_ids: tuple[Slug, ...] = Field(max_length=1000)
    reader: Name | None = None


class ResendRequest(InputModel):
    """Send a dead letter again."""

    message_id: Slug
    recipient_id: Slug


class ChannelRequest(InputModel):
    """Create a channel."""

    name: ChannelName
