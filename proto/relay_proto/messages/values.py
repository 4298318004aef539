"""The words that messages' commands, events and views share."""

from hashlib import sha256
from typing import Annotated, Literal

from pydantic import StringConstraints

from relay_proto.content import Content
from relay_proto.model import Model
from relay_proto.streams import Stream

MESSAGE, MAILBOX, DIRECTORY = "message", "mailbox", "directory"
NOTICES_SUBSCRIBER = "notices"
"""The subscriber that closes the mailboxes of agents that have ended."""
EVERYONE = "*"
USER = "user"
"""The person who sends when no other is named."""

DeliveryMode = Literal["wait", "steer"]
DeliveryState = Literal["queued", "injected", "confirmed", "unconfirmed", "failed"]
UNSETTLED: tuple[DeliveryState, ...] = ("queued", "injected")
FETCHED_REASON = "It was fetched, and no sign came back."
DeliveryReceipt = Literal["confirmed", "unconfirmed", "untyped"]
"""What a session knows of a text. `untyped`: none of it reached the agent, so it may go again."""
ThreadId = Annotated[str, StringConstraints(pattern=r"^[\w.:/-]{1,128}$")]
"""The id of the message that began it, or any short label."""


class Party(Model):
    """Whoever has a mailbox."""

    id: str
    name: str
    is_agent: bool = False

    @staticmethod
    def person(name: str) -> "Party":
        return Party(id=f"person-{sha256(name.casefold().encode()).hexdigest()[:16]}", name=name)


RELAY_SENDER = Party(id="relay", name="relay")
"""The sender of notices. It has no mailbox."""


class Message(Model):
    id: str
    sender: Party
    to: str
    """A name, `#channel` or `*`."""
    thread: str | None = None
    mode: DeliveryMode = "wait"
    text: Content


def message_stream(workspace: str, message_id: str) -> Stream:
    return Stream(MESSAGE, message_id, workspace)


def mailbox_stream(workspace: str, party_id: str) -> Stream:
    return Stream(MAILBOX, party_id, workspace)


def directory_stream(workspace: str) -> Stream:
    return Stream(DIRECTORY, workspace, workspace)


class DeadLetterRef(Model):
    message_id: str
    recipient_id: str
