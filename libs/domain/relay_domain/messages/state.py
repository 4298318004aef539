"""One recipient's mail. It keeps only what is not settled, so its cost stays level."""

from dataclasses import dataclass, field
from datetime import datetime

from relay_domain.messages.loop_throttle import FORGOTTEN_AFTER, Heard
from relay_proto.messages.commands import Backlog
from relay_proto.messages.events import BrakeLifted, MailMoved, MailQueued, ReaderLeft
from relay_proto.messages.values import FETCHED, RELAY, Letter
from relay_proto.streams import Event


@dataclass
class Mailbox:
    version: int = 0
    name: str = ""
    queued: dict[str, MailQueued] = field(default_factory=dict)
    """In order, by the message's id. Likewise `held` and `injected`."""
    held: dict[str, MailQueued] = field(default_factory=dict)
    injected: dict[str, MailQueued] = field(default_factory=dict)
    steering: set[str] = field(default_factory=set)
    unconfirmed: set[str] = field(default_factory=set)
    fetched: dict[str, int] = field(default_factory=dict)
    """Those of them that their reader was handed, and at which version."""
    life: int = 0
    """The earliest life of its agent that may still take mail."""
    closed_as: str | None = None
    undelivered: list[str] = field(default_factory=list)
    """The messages that failed because its agent has ended, in order."""
    heard: dict[str, Heard] = field(default_factory=dict)
    """By the id of the agent that sent it."""
    person_spoke_at: datetime | None = None

    def backlog(self) -> Backlog:
        first = next(iter(self.queued.values()), None)
        return Backlog(
            version=self.version,
            queued=len(self.queued),
            injected=len(self.injected),
            steers=bool(self.steering),
            due_at=first.not_before if first and not self.steering else None,
        )


def is_from_a_person(letter: Letter) -> bool:
    return not letter.sender.is_agent and letter.sender != RELAY


def evolve(mailbox: Mailbox, event: Event, at: datetime) -> Mailbox:
    mailbox.version += 1
    match event:
        case MailQueued():
            mailbox.name = event.recipient
            (mailbox.held if event.held else mailbox.queued)[event.letter.id] = event
            if event.letter.mode == "steer" and not (event.held or event.not_before):
                mailbox.steering.add(event.letter.id)
            if is_from_a_person(event.letter):
                mailbox.person_spoke_at, mailbox.heard = at, {}
        case BrakeLifted():
            for id in event.message_ids:
                mailbox.queued[id] = mailbox.held.pop(id).model_copy(update={"exchanges": 0})
        case MailMoved(state="queued"):
            back = {id: mailbox.injected.pop(id) for id in event.message_ids}
            mailbox.queued = back | mailbox.queued
            mailbox.steering |= {id for id, mail in back.items() if mail.letter.mode == "steer"}
        case MailMoved():
            _move_on(mailbox, event, at)
        case ReaderLeft():
            mailbox.life = max(mailbox.life, event.life + 1)
            mailbox.closed_as = event.for_good
    return mailbox


def _move_on(mailbox: Mailbox, event: MailMoved, at: datetime) -> None:
    mailbox.life = event.life or mailbox.life
    if event.state == "failed" and mailbox.closed_as:
        mailbox.undelivered += event.message_ids
    mailbox.heard = {id: h for id, h in mailbox.heard.items() if at - h.at <= FORGOTTEN_AFTER}
    for id in event.message_ids:
        mailbox.injected.pop(id, None)
        mailbox.steering.discard(id)
        mailbox.fetched.pop(id, None)
        mailbox.unconfirmed.discard(id)
        if event.state == "unconfirmed":
            mailbox.unconfirmed.add(id)
        if event.reason == FETCHED:
            mailbox.fetched[id] = mailbox.version
        mail = mailbox.queued.pop(id, None) or mailbox.held.pop(id, None)
        if mail and event.state == "injected":
            mailbox.injected[id] = mail
        if mail and mail.letter.sender.is_agent:
            mailbox.heard[mail.letter.sender.id] = Heard(exchanges=mail.exchanges, at=at)
