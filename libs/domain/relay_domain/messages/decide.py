"""The mailbox decider, which moves each message through its delivery states.

A message is `queued`, then `injected` when a spawner takes it, and then `confirmed` or
`unconfirmed`. A message that cannot be delivered is `failed`, which makes it a dead letter. A
message that may have been typed is never queued again, so it is never delivered twice.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from relay_domain.messages import loop_throttle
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
"""The bytes that each message adds to a turn, besides its text."""
_IDS_PER_EVENT = 1000
"""The most message ids in one event, which must stay small."""
_INTERRUPTED_REASON = "Its process ended while this was being typed."


class Enqueue(Command[Done]):
    """Put a message in one recipient's mailbox."""

    recipient: str
    message: Message
    answers: loop_throttle.LastExchange | None = None
    """The last message that the sender had from this recipient, for the loop throttle."""
    overflows: bool = False
    """Whether to store a dead letter, because this mailbox was full and the send goes ahead."""


class RemoveReader(Command[Done]):
    """Record that an incarnation of the mailbox's agent has ended."""

    incarnation: int
    for_good: AgentEndStatus | None
    """How the agent ended, or None if it will be restarted."""
    note: str = ""
    """Text that is added to the reason of each dead letter."""


class MailboxDecider(Decider[Mailbox]):
    """Queues a recipient's messages, hands them out in order, and records the receipts."""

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
                return _confirm(state, command)
        raise NotFound("That mailbox has never had a message.")

    def evolve(self, state: Mailbox | None, event: Event, at: datetime) -> Mailbox:
        return evolve(state or Mailbox(), event, at)

    def answer(self, state: Mailbox, command: Command[Any], events: Sequence[Event]) -> Model:
        match command, events:
            case TakeMessages(), [*_, DeliveryStateChanged(state="injected", message_ids=ids)]:
                messages = tuple(state.injected[id].letter for id in ids)
                return TakenMessages(letters=messages, left=state.backlog())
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
    """Return the event that moves messages to a state, or nothing if there are no messages."""
    moved = DeliveryStateChanged(
        recipient=recipient, message_ids=tuple(ids), state=state, reason=reason
    )
    return [moved] if moved.message_ids else []


def _ended_reason(name: str, how: str) -> str:
    return f"{name} {'exited' if how == 'exited' else 'was released'} before it could take this."


def _full_reason(name: str) -> str:
    return f"The mailbox of {name} is at {limits().describe('mailbox_messages')}."


def has_room(mailbox: Mailbox, message: Message) -> bool:
    """Return whether the mailbox can take the message.

    A message that lifts the loop throttle always fits, or the held messages could never leave.
    """
    lifts_throttle = bool(mailbox.held) and is_from_person(message)
    return lifts_throttle or len(mailbox.queued) + len(mailbox.held) < limits().mailbox_messages


def _enqueue(mailbox: Mailbox, command: Enqueue, now: datetime) -> list[Event]:
    name = command.recipient
    message = command.message
    count = loop_throttle.exchange_number(command.answers, mailbox.person_spoke_at, now)
    behind_held = any(held.letter.sender == message.sender for held in mailbox.held.values())
    queued = MessageQueued(
        recipient=name,
        letter=message,
        exchanges=count,
        not_before=loop_throttle.slowed_until(count, now),
        held=behind_held or loop_throttle.is_over_limit(count),
    )
    if mailbox.closed_as:
        reason = _ended_reason(name, mailbox.closed_as)
        return [queued, *_move_events(name, [message.id], "failed", reason)]
    if command.overflows:
        return [queued, *_move_events(name, [message.id], "failed", _full_reason(name))]
    if not has_room(mailbox, message):
        raise LimitExceeded(
            f"{_full_reason(name)} Nothing was sent. Send it again once {name} has taken its mail."
        )
    events: list[Event] = [queued]
    if mailbox.held and is_from_person(message):
        events.insert(0, LoopThrottleLifted(message_ids=tuple(mailbox.held)))
    if queued.held and not behind_held:
        events.append(
            LoopThrottleApplied(recipient=name, sender=message.sender.name, exchanges=count - 1)
        )
    return events


def _take(mailbox: Mailbox, incarnation: int, now: datetime) -> list[Event]:
    """Hand a spawner as many queued messages as fit in one turn, and at least one if any is due."""
    if incarnation < mailbox.min_incarnation:
        return []
    ids: list[str] = []
    room = limits().turn_bytes
    for id, queued in mailbox.queued.items():
        text = queued.letter.text
        room -= HEADER_BYTES + (text.size or len(text.data))
        is_slowed = queued.not_before and queued.not_before > now and not mailbox.steering
        if is_slowed or (ids and room < 0):
            break
        ids.append(id)
    if not ids:
        return []
    # A spawner settles one turn before it takes the next, so these are an earlier incarnation's.
    earlier = _move_events(mailbox.name, mailbox.injected, "unconfirmed", _INTERRUPTED_REASON)
    taken = DeliveryStateChanged(
        recipient=mailbox.name, message_ids=tuple(ids), state="injected", life=incarnation
    )
    return [*earlier, taken]


def _settle(mailbox: Mailbox, command: SettleMessages) -> list[Event]:
    """Record a spawner's receipt for the messages that it took."""
    name = mailbox.name
    ids = command.message_ids
    under_way = [
        id for id in ids if id in mailbox.injected and command.life == mailbox.min_incarnation
    ]
    match command.receipt:
        case "confirmed":
            # A receipt may come after the incarnation's end has made the message unconfirmed.
            late = [id for id in ids if id in mailbox.unconfirmed]
            return _move_events(name, [*under_way, *late], "confirmed")
        case "unconfirmed":
            return _move_events(
                name, under_way, "unconfirmed", "It was typed, and no sign came back."
            )
        case "untyped":
            return _move_events(name, under_way, "queued")


def _confirm(mailbox: Mailbox, command: ConfirmMessages) -> list[Event]:
    """Confirm the messages that their recipient has read."""
    ids = dict.fromkeys(command.message_ids)
    queued = [id for id in ids if id in mailbox.queued]
    unconfirmed = [id for id in ids if id in mailbox.unconfirmed]
    return _move_events(mailbox.name, [*queued, *unconfirmed], "confirmed")


def _fetch(mailbox: Mailbox, command: FetchMessages) -> list[Event]:
    """Confirm the messages that the reader's cursor covers, and hand out more."""
    # A cursor beyond the version was never handed out, so it confirms nothing.
    cursor = command.cursor if command.cursor <= mailbox.version else 0
    arrived = [id for id, version in mailbox.fetched.items() if version <= cursor]
    room = max(command.limit - len(mailbox.fetched) + len(arrived), 0)
    return [
        *_move_events(mailbox.name, arrived, "confirmed"),
        *_move_events(mailbox.name, islice(mailbox.queued, room), "unconfirmed", FETCHED_REASON),
    ]


def _remove_reader(mailbox: Mailbox, command: RemoveReader) -> list[Event]:
    """Leave injected messages unconfirmed. If the agent ended for good, fail the rest."""
    name = mailbox.name
    for_good = command.for_good
    if mailbox.closed_as or (command.incarnation < mailbox.min_incarnation and not for_good):
        return []
    events: list[Event] = [RecipientEnded(life=command.incarnation, for_good=for_good)]
    events += _move_events(name, mailbox.injected, "unconfirmed", _INTERRUPTED_REASON)
    undelivered = [*mailbox.queued, *mailbox.held] if for_good else []
    reason = f"{_ended_reason(name, str(for_good))} {command.note}".rstrip()
    for start in range(0, len(undelivered), _IDS_PER_EVENT):
        events += _move_events(name, undelivered[start : start + _IDS_PER_EVENT], "failed", reason)
    return events
