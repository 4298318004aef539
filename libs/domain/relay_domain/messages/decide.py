"""How a message moves through a mailbox. Whatever may have been typed never goes back."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from relay_domain.messages import loop_throttle as brake
from relay_domain.messages.evolve import evolve
from relay_domain.messages.state import Mailbox, is_from_person
from relay_proto.agents.values import AgentEndStatus
from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import LimitExceeded, NotFound
from relay_proto.limits import limits
from relay_proto.messages.commands import (
    ConfirmMessages,
    FetchedMessages,
    FetchMessages,
    SettleMessages,
    TakeMessages,
    TakenMessages,
)
from relay_proto.messages.events import (
    DeliveryStateChanged,
    LoopThrottleApplied,
    LoopThrottleLifted,
    MessageQueued,
    RecipientEnded,
)
from relay_proto.messages.values import FETCHED_REASON, MAILBOX, DeliveryState, Message
from relay_proto.model import Model
from relay_proto.streams import Command, Done, Event

HEADER_BYTES = 200
"""What each message adds to a turn besides its text."""
_INTERRUPTED_REASON = "Its process ended while this was being typed."


class Enqueue(Command[Done]):
    recipient: str
    letter: Message
    answers: brake.LastExchange | None = None
    """What the sender last heard from this recipient."""
    overflows: bool = False
    """The mailbox was found full, and the message goes out anyway: store it as a dead letter."""


class RemoveReader(Command[Done]):
    life: int
    for_good: AgentEndStatus | None
    note: str = ""
    """Added to the reason of each dead letter."""


class MailboxDecider(Decider[Mailbox]):
    category = MAILBOX
    state_type = Mailbox

    def decide(self, state: Mailbox | None, command: Command[Any], now: datetime) -> list[Event]:
        match command:
            case Enqueue():
                return _enqueue(state or Mailbox(), command, now)
            case RemoveReader():
                return _remove_reader(state or Mailbox(), command)
            case TakeMessages() if state:
                return _take(state, command.life, now)
            case SettleMessages() if state:
                return _settle(state, command)
            case FetchMessages() if state:
                return _fetch(state, command)
            case ConfirmMessages() if state:
                return _read(state, command)
        raise NotFound("That mailbox has never had a message.")

    def evolve(self, state: Mailbox | None, event: Event, at: datetime) -> Mailbox:
        return evolve(state or Mailbox(), event, at)

    def answer(self, state: Mailbox, command: Command[Any], events: Sequence[Event]) -> Model:
        match command, events:
            case TakeMessages(), [*_, DeliveryStateChanged(state="injected", message_ids=ids)]:
                letters = tuple(state.injected[id].letter for id in ids)
                return TakenMessages(letters=letters, left=state.backlog())
            case TakeMessages(), _:
                return TakenMessages(letters=(), left=state.backlog())
            case FetchMessages(), _:
                return FetchedMessages(message_ids=tuple(state.fetched), cursor=state.version)
        return state.backlog() if isinstance(command, SettleMessages) else Done()

    def schedule(self, state: Mailbox, now: datetime) -> StreamSchedule:
        return StreamSchedule(closed=bool(state.closed_as))


def _move_events(
    recipient: str, ids: Iterable[str], state: DeliveryState, reason: str | None = None
) -> list[Event]:
    moved = DeliveryStateChanged(
        recipient=recipient, message_ids=tuple(ids), state=state, reason=reason
    )
    return [moved] if moved.message_ids else []


def _ended_reason(name: str, how: str) -> str:
    return f"{name} {'exited' if how == 'exited' else 'was released'} before it could take this."


def _full_reason(name: str) -> str:
    return f"The mailbox of {name} is at {limits().describe('mailbox_messages')}."


def has_room(mailbox: Mailbox, letter: Message) -> bool:
    """Whether the message fits. One that lifts the brake always does, or held mail would stay."""
    lifts_the_brake = bool(mailbox.held) and is_from_person(letter)
    return lifts_the_brake or len(mailbox.queued) + len(mailbox.held) < limits().mailbox_messages


def _enqueue(mailbox: Mailbox, command: Enqueue, now: datetime) -> list[Event]:
    name, letter = command.recipient, command.letter
    count = brake.exchange_number(command.answers, mailbox.person_spoke_at, now)
    behind_held = any(mail.letter.sender == letter.sender for mail in mailbox.held.values())
    mail = MessageQueued(
        recipient=name,
        letter=letter,
        exchanges=count,
        not_before=brake.slowed_until(count, now),
        held=behind_held or brake.is_over_limit(count),
    )
    if mailbox.closed_as:
        return [
            mail,
            *_move_events(name, [letter.id], "failed", _ended_reason(name, mailbox.closed_as)),
        ]
    if command.overflows:
        return [mail, *_move_events(name, [letter.id], "failed", _full_reason(name))]
    if not has_room(mailbox, letter):
        raise LimitExceeded(
            f"{_full_reason(name)} Nothing was sent. Send it again once {name} has taken its mail."
        )
    events: list[Event] = [mail]
    if mailbox.held and is_from_person(letter):
        events.insert(0, LoopThrottleLifted(message_ids=tuple(mailbox.held)))
    if mail.held and not behind_held:
        events.append(
            LoopThrottleApplied(recipient=name, sender=letter.sender.name, exchanges=count - 1)
        )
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
    earlier = _move_events(mailbox.name, mailbox.injected, "unconfirmed", _INTERRUPTED_REASON)
    taken = DeliveryStateChanged(
        recipient=mailbox.name, message_ids=tuple(ids), state="injected", life=life
    )
    return [*earlier, taken]


def _settle(mailbox: Mailbox, command: SettleMessages) -> list[Event]:
    name, ids = mailbox.name, command.message_ids
    under_way = [id for id in ids if id in mailbox.injected and command.life == mailbox.life]
    match command.receipt:
        case "confirmed":  # Also late, when its life's end had made it unconfirmed.
            return _move_events(
                name, [*under_way, *(i for i in ids if i in mailbox.unconfirmed)], "confirmed"
            )
        case "unconfirmed":
            return _move_events(
                name, under_way, "unconfirmed", "It was typed, and no sign came back."
            )
        case "untyped":
            return _move_events(name, under_way, "queued")


def _read(mailbox: Mailbox, command: ConfirmMessages) -> list[Event]:
    ids = dict.fromkeys(command.message_ids)
    waiting = [id for id in ids if id in mailbox.queued]
    return _move_events(
        mailbox.name, [*waiting, *(i for i in ids if i in mailbox.unconfirmed)], "confirmed"
    )


def _fetch(mailbox: Mailbox, command: FetchMessages) -> list[Event]:
    cursor = command.cursor if command.cursor <= mailbox.version else 0  # Or it was never given.
    arrived = [id for id, version in mailbox.fetched.items() if version <= cursor]
    room = max(command.limit - len(mailbox.fetched) + len(arrived), 0)
    return [
        *_move_events(mailbox.name, arrived, "confirmed"),
        *_move_events(mailbox.name, islice(mailbox.queued, room), "unconfirmed", FETCHED_REASON),
    ]


def _remove_reader(mailbox: Mailbox, command: RemoveReader) -> list[Event]:
    name, for_good = mailbox.name, command.for_good
    if mailbox.closed_as or (command.life < mailbox.life and not for_good):
        return []
    events: list[Event] = [RecipientEnded(life=command.life, for_good=for_good)]
    events += _move_events(name, mailbox.injected, "unconfirmed", _INTERRUPTED_REASON)
    undelivered = [*mailbox.queued, *mailbox.held] if for_good else []
    reason = f"{_ended_reason(name, str(for_good))} {command.note}".rstrip()
    for start in range(0, len(undelivered), 1000):  # Each event must stay small.
        events += _move_events(name, undelivered[start : start + 1000], "failed", reason)
    return events
