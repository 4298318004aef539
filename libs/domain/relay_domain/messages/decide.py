"""How a message moves through a mailbox. Whatever may have been typed never goes back."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from relay_domain.messages import loop_throttle as brake
from relay_domain.messages.state import Mailbox, evolve, is_from_a_person
from relay_proto.agents.values import Ending
from relay_proto.decider import Attention, Decider
from relay_proto.errors import LimitExceeded, NotFound
from relay_proto.limits import limits
from relay_proto.messages.commands import Fetched, FetchMail, ReadMail, SettleMail, TakeMail, Taken
from relay_proto.messages.events import BrakeApplied, BrakeLifted, MailMoved, MailQueued, ReaderLeft
from relay_proto.messages.values import FETCHED, MAILBOX, DeliveryState, Letter
from relay_proto.model import Model
from relay_proto.streams import Command, Done, Event

HEADER_BYTES = 200
"""What each message adds to a turn besides its text."""
CUT_OFF = "Its process ended while this was being typed."


class Enqueue(Command[Done]):
    recipient: str
    letter: Letter
    answers: brake.Heard | None = None
    """What the sender last heard from this recipient."""
    overflows: bool = False
    """The mailbox was found full, and the message goes out anyway: store it as a dead letter."""


class Leave(Command[Done]):
    life: int
    for_good: Ending | None
    note: str = ""
    """Added to the reason of each dead letter."""


class MailboxDecider(Decider[Mailbox]):
    category = MAILBOX
    state_type = Mailbox

    def decide(self, state: Mailbox | None, command: Command[Any], now: datetime) -> list[Event]:
        match command:
            case Enqueue():
                return _enqueue(state or Mailbox(), command, now)
            case Leave():
                return _leave(state or Mailbox(), command)
            case TakeMail() if state:
                return _take(state, command.life, now)
            case SettleMail() if state:
                return _settle(state, command)
            case FetchMail() if state:
                return _fetch(state, command)
            case ReadMail() if state:
                return _read(state, command)
        raise NotFound("That mailbox has never had a message.")

    def evolve(self, state: Mailbox | None, event: Event, at: datetime) -> Mailbox:
        return evolve(state or Mailbox(), event, at)

    def answer(self, state: Mailbox, command: Command[Any], events: Sequence[Event]) -> Model:
        match command, events:
            case TakeMail(), [*_, MailMoved(state="injected", message_ids=ids)]:
                letters = tuple(state.injected[id].letter for id in ids)
                return Taken(letters=letters, left=state.backlog())
            case TakeMail(), _:
                return Taken(letters=(), left=state.backlog())
            case FetchMail(), _:
                return Fetched(message_ids=tuple(state.fetched), cursor=state.version)
        return state.backlog() if isinstance(command, SettleMail) else Done()

    def attention(self, state: Mailbox, now: datetime) -> Attention:
        return Attention(closed=bool(state.closed_as))


def _moved(
    recipient: str, ids: Iterable[str], state: DeliveryState, reason: str | None = None
) -> list[Event]:
    moved = MailMoved(recipient=recipient, message_ids=tuple(ids), state=state, reason=reason)
    return [moved] if moved.message_ids else []


def _gone(name: str, how: str) -> str:
    return f"{name} {'exited' if how == 'exited' else 'was released'} before it could take this."


def _full(name: str) -> str:
    return f"The mailbox of {name} is at {limits().cite('mailbox_messages')}."


def has_room(mailbox: Mailbox, letter: Letter) -> bool:
    """Whether the message fits. One that lifts the brake always does, or held mail would stay."""
    lifts_the_brake = bool(mailbox.held) and is_from_a_person(letter)
    return lifts_the_brake or len(mailbox.queued) + len(mailbox.held) < limits().mailbox_messages


def _enqueue(mailbox: Mailbox, command: Enqueue, now: datetime) -> list[Event]:
    name, letter = command.recipient, command.letter
    count = brake.exchanges(command.answers, mailbox.person_spoke_at, now)
    behind_held = any(mail.letter.sender == letter.sender for mail in mailbox.held.values())
    mail = MailQueued(
        recipient=name,
        letter=letter,
        exchanges=count,
        not_before=brake.slowed_until(count, now),
        held=behind_held or brake.holds(count),
    )
    if mailbox.closed_as:
        return [mail, *_moved(name, [letter.id], "failed", _gone(name, mailbox.closed_as))]
    if command.overflows:
        return [mail, *_moved(name, [letter.id], "failed", _full(name))]
    if not has_room(mailbox, letter):
        raise LimitExceeded(
            f"{_full(name)} Nothing was sent. Send it again once {name} has taken its mail."
        )
    events: list[Event] = [mail]
    if mailbox.held and is_from_a_person(letter):
        events.insert(0, BrakeLifted(message_ids=tuple(mailbox.held)))
    if mail.held and not behind_held:
        events.append(BrakeApplied(recipient=name, sender=letter.sender.name, exchanges=count - 1))
    return events


def _take(mailbox: Mailbox, life: int, now: datetime) -> list[Event]:
    if life < mailbox.life:
        return []
    ids: list[str] = []
    room = limits().turn_bytes
    for id, mail in mailbox.queued.items():
        text = mail.letter.text
        room -= HEADER_BYTES + (text.size or len(text.data))
        is_slowed = mail.not_before and mail.not_before > now and not mailbox.steering
        if is_slowed or (ids and room < 0):
            break
        ids.append(id)
    if not ids:
        return []
    # A spawner settles one turn before it takes the next, so these are an earlier life's.
    earlier = _moved(mailbox.name, mailbox.injected, "unconfirmed", CUT_OFF)
    taken = MailMoved(recipient=mailbox.name, message_ids=tuple(ids), state="injected", life=life)
    return [*earlier, taken]


def _settle(mailbox: Mailbox, command: SettleMail) -> list[Event]:
    name, ids = mailbox.name, command.message_ids
    under_way = [id for id in ids if id in mailbox.injected and command.life == mailbox.life]
    match command.receipt:
        case "confirmed":  # Also late, when its life's end had made it unconfirmed.
            return _moved(
                name, [*under_way, *(i for i in ids if i in mailbox.unconfirmed)], "confirmed"
            )
        case "unconfirmed":
            return _moved(name, under_way, "unconfirmed", "It was typed, and no sign came back.")
        case "untyped":
            return _moved(name, under_way, "queued")


def _read(mailbox: Mailbox, command: ReadMail) -> list[Event]:
    ids = dict.fromkeys(command.message_ids)
    waiting = [id for id in ids if id in mailbox.queued]
    return _moved(
        mailbox.name, [*waiting, *(i for i in ids if i in mailbox.unconfirmed)], "confirmed"
    )


def _fetch(mailbox: Mailbox, command: FetchMail) -> list[Event]:
    cursor = command.cursor if command.cursor <= mailbox.version else 0  # Or it was never given.
    arrived = [id for id, version in mailbox.fetched.items() if version <= cursor]
    room = max(command.limit - len(mailbox.fetched) + len(arrived), 0)
    return [
        *_moved(mailbox.name, arrived, "confirmed"),
        *_moved(mailbox.name, islice(mailbox.queued, room), "unconfirmed", FETCHED),
    ]


def _leave(mailbox: Mailbox, command: Leave) -> list[Event]:
    name, for_good = mailbox.name, command.for_good
    if mailbox.closed_as or (command.life < mailbox.life and not for_good):
        return []
    events: list[Event] = [ReaderLeft(life=command.life, for_good=for_good)]
    events += _moved(name, mailbox.injected, "unconfirmed", CUT_OFF)
    undelivered = [*mailbox.queued, *mailbox.held] if for_good else []
    reason = f"{_gone(name, str(for_good))} {command.note}".rstrip()
    for start in range(0, len(undelivered), 1000):  # Each event must stay small.
        events += _moved(name, undelivered[start : start + 1000], "failed", reason)
    return events
