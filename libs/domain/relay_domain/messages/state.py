"""One recipient's mail. It keeps only what is not settled, so its cost stays level."""

from dataclasses import dataclass, field
from datetime import datetime

from relay_domain.messages.loop_throttle import LastExchange
from relay_proto.messages.commands import MailboxBacklog
from relay_proto.messages.events import MessageQueued
from relay_proto.messages.values import RELAY_SENDER, Message


@dataclass
class Mailbox:
    version: int = 0
    name: str = ""
    queued: dict[str, MessageQueued] = field(default_factory=dict)
    """In order, by the message's id. Likewise `held` and `injected`."""
    held: dict[str, MessageQueued] = field(default_factory=dict)
    injected: dict[str, MessageQueued] = field(default_factory=dict)
    steering: set[str] = field(default_factory=set)
    unconfirmed: set[str] = field(default_factory=set)
    fetched: dict[str, int] = field(default_factory=dict)
    """Those of them that their reader was handed, and at which version."""
    life: int = 0
    """The earliest life of its agent that may still take mail."""
    closed_as: str | None = None
    undelivered: list[str] = field(default_factory=list)
    """The messages that failed because its agent has ended, in order."""
    heard: dict[str, LastExchange] = field(default_factory=dict)
    """By the id of the agent that sent it."""
    person_spoke_at: datetime | None = None

    def backlog(self) -> MailboxBacklog:
        first = next(iter(self.queued.values()), None)
        return MailboxBacklog(
            version=self.version,
            queued=len(self.queued),
            injected=len(self.injected),
            steers=bool(self.steering),
            due_at=first.not_before if first and not self.steering else None,
        )


def is_from_person(letter: Message) -> bool:
    return not letter.sender.is_agent and letter.sender != RELAY_SENDER
