"""Applies each event to a mailbox's state."""

from datetime import datetime

from relay_domain.messages.loop_throttle import EXCHANGE_EXPIRY, LastExchange
from relay_domain.messages.state import Mailbox, is_from_person
from relay_proto.messages.events import (
    DeliveryStateChanged,
    LoopThrottleLifted,
    MessageQueued,
    RecipientEnded,
)
from relay_proto.messages.values import FETCHED_REASON
from relay_proto.streams import Event


def evolve(mailbox: Mailbox, event: Event, at: datetime) -> Mailbox:
    """Apply an event to the mailbox in place, and return the mailbox."""
    mailbox.version += 1
    match event:
        case MessageQueued():
            mailbox.name = event.recipient
            queue = mailbox.held if event.held else mailbox.queued
            queue[event.letter.id] = event
            if event.letter.mode == "steer" and not (event.held or event.not_before):
                mailbox.steering.add(event.letter.id)
            if is_from_person(event.letter):
                mailbox.person_spoke_at = at
                mailbox.last_exchanges = {}
        case LoopThrottleLifted():
            for id in event.message_ids:
                mailbox.queued[id] = mailbox.held.pop(id).model_copy(update={"exchanges": 0})
        case DeliveryStateChanged(state="queued"):
            returned = {id: mailbox.injected.pop(id) for id in event.message_ids}
            mailbox.queued = returned | mailbox.queued
            mailbox.steering |= {
                id for id, queued in returned.items() if queued.letter.mode == "steer"
            }
        case DeliveryStateChanged():
            _advance_deliveries(mailbox, event, at)
        case RecipientEnded():
            mailbox.min_incarnation = max(mailbox.min_incarnation, event.life + 1)
            mailbox.closed_as = event.for_good
    return mailbox


def _advance_deliveries(mailbox: Mailbox, event: DeliveryStateChanged, at: datetime) -> None:
    """Move messages to their new delivery state, and forget those that are settled."""
    mailbox.min_incarnation = event.life or mailbox.min_incarnation
    if event.state == "failed" and mailbox.closed_as:
        mailbox.undelivered += event.message_ids
    mailbox.last_exchanges = {
        id: last for id, last in mailbox.last_exchanges.items() if at - last.at <= EXCHANGE_EXPIRY
    }
    for id in event.message_ids:
        mailbox.injected.pop(id, None)
        mailbox.steering.discard(id)
        mailbox.fetched.pop(id, None)
        mailbox.unconfirmed.discard(id)
        if event.state == "unconfirmed":
            mailbox.unconfirmed.add(id)
        if event.reason == FETCHED_REASON:
            mailbox.fetched[id] = mailbox.version
        queued = mailbox.queued.pop(id, None) or mailbox.held.pop(id, None)
        if queued and event.state == "injected":
            mailbox.injected[id] = queued
        if queued and queued.letter.sender.is_agent:
            mailbox.last_exchanges[queued.letter.sender.id] = LastExchange(
                exchanges=queued.exchanges, at=at
            )
