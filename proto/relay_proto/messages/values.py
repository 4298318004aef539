"""Messages, their senders and their delivery states, which the feature's other models share."""

from hashlib import sha256
from typing import Annotated, Literal

from pydantic import StringConstraints

from relay_proto.content import Content
from relay_proto.model import Model
from relay_proto.streams import Stream

MESSAGE = "message"
MAILBOX = "mailbox"
DIRECTORY = "directory"
"""The category of each workspace's directory, which has its people and its channels."""
NOTICES_SUBSCRIBER = "notices"
"""The name of the subscriber that closes the mailboxes of agents that have ended."""
EVERYONE = "*"
"""As a recipient, every live agent."""
USER = "user"
"""The person who sends when no other is named."""

DeliveryMode = Literal["wait", "steer"]
"""Whether a message waits until its recipient is idle, or interrupts the turn."""
DeliveryState = Literal["queued", "injected", "confirmed", "unconfirmed", "failed"]
UNSETTLED: tuple[DeliveryState, ...] = ("queued", "injected")
FETCHED_REASON = "It was fetched, and no sign came back."
"""Why a message is unconfirmed once its recipient has fetched it."""
DeliveryReceipt = Literal["confirmed", "unconfirmed", "untyped"]
"""What a session knows of a text that it typed.

`untyped` means that none of the text reached the agent, so it may be delivered again.
"""
ThreadId = Annotated[str, StringConstraints(pattern=r"^[\w.:/-]{1,128}$")]
"""The id of the message that began a thread, or any short label."""


class Party(Model):
    """A sender or a recipient: an agent, a person or a program."""

    id: str
    name: str
    is_agent: bool = False

    @staticmethod
    def person(name: str) -> "Party":
        """Return the party of a person or a program. Its id ignores the case of the name."""
        return Party(id=f"person-{sha256(name.casefold().encode()).hexdigest()[:16]}", name=name)


RELAY_SENDER = Party(id="relay", name="relay")
"""The sender of Relay's own notices. It has no mailbox."""


class Message(Model):
    """A message as the log stores it. Stored fields call it a `letter`."""

    id: str
    sender: Party
    to: str
    """A name, `#channel` or `*`."""
    thread: str | None = None
    mode: DeliveryMode = "wait"
    text: Content


class DeadLetterRef(Model):
    """Identifies a dead letter: a message, and the recipient that it did not reach."""

    message_id: str
    recipient_id: str


def message_stream(workspace: str, message_id: str) -> Stream:
    """Return the stream of a message."""
    return Stream(MESSAGE, message_id, workspace)


def mailbox_stream(workspace: str, party_id: str) -> Stream:
    """Return the stream of a party's mailbox."""
    return Stream(MAILBOX, party_id, workspace)


def directory_stream(workspace: str) -> Stream:
    """Return the stream of a workspace's directory."""
    return Stream(DIRECTORY, workspace, workspace)
