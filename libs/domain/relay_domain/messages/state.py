"""The state of one recipient's mailbox.

A mailbox keeps only the messages whose delivery is still open, so a command's cost does not grow
with the mailbox's history.
"""

from dataclasses import dataclass, field
from datetime import datetime

from relay_domain.messages.loop_throttle import LastExchange
from relay_proto.messages.commands import MailboxBacklog
from relay_proto.messages.events import MessageQueued
from relay_proto.messages.values import RELAY_SENDER, Message


@dataclass
class Mailbox:
    """The open deliveries of one agent or person."""

    version: int = 0
    name: str = ""
    """The recipient's name."""
    queued: dict[str, MessageQueued] = field(default_factory=dict)
    """The messages that wait to be taken, in order, by id."""
    held: dict[str, MessageQueued] = field(default_factory=dict)
    """The messages that the loop throttle holds, in order, by id."""
    injected: dict[str, MessageQueued] = field(default_factory=dict)
    """The messages that a spawner has taken, and has given no receipt for yet."""
    steering: set[str] = field(default_factory=set)
    """The ids of the queued messages that may interrupt a turn."""
    unconfirmed: set[str] = field(default_factory=set)
    """The ids of the messages that were handed over with no sign that they arrived."""
    fetched: dict[str, int] = field(default_factory=dict)
    """The unconfirmed messages that the recipient fetched, with the version at that time."""
    min_incarnation: int = 0
    """The earliest incarnation of the agent that may still take messages."""
    closed_as: str | None = None
    """How the agent ended, once it has. New messages are then dead letters."""
    undelivered: list[str] = field(default_factory=list)
    """The ids of the messages that failed because the agent has ended, in order."""
    last_exchanges: dict[str, LastExchange] = field(default_factory=dict)
    """The last message from each other agent, by that agent's id, for the loop throttle."""
    person_spoke_at: datetime | None = None

    def backlog(self) -> MailboxBacklog:
        """Return how many messages wait, and when the next may be taken."""
        first = next(iter(self.queued.values()), None)
        return MailboxBacklog(
            version=self.version,
            queued=len(self.queued),
            injected=len(self.injected),
            steers=bool(self.steering),
            due_at=first.not_before if first and not self.steering else None,
        )


def is_from_person(message: Message) -> bool:
    """Return whether the sender is a person or a program, and not an agent or Relay itself."""
    return not message.sender.is_agent and message.sender != RELAY_SENDER
