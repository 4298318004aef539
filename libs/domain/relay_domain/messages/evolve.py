"""TODO: what this module holds."""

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
    mailbox.version += 1
    match event:
        case MessageQueued():
            mailbox.name = event.recipient
            (mailbox.held if event.held else mailbox.queued)[event.letter.id] = event
            if event.letter.mode == "steer" and not (event.held or event.not_before):
                mailbox.steering.add(event.letter.id)
            if is_from_person(event.letter):
                mailbox.person_spoke_at, mailbox.heard = at, {}
        case LoopThrottleLifted():
            for id in event.message_ids:
                mailbox.queued[id] = mailbox.held.pop(id).model_copy(update={"exchanges": 0})
        case DeliveryStateChanged(state="queued"):
            back = {id: mailbox.injected.pop(id) for id in event.message_ids}
            mailbox.queued = back | mailbox.queued
            mailbox.steering |= {id for id, mail in back.items() if mail.letter.mode == "steer"}
        case DeliveryStateChanged():
            _advance_deliveries(mailbox, event, at)
        case RecipientEnded():
            mailbox.life = max(mailbox.life, event.life + 1)
            mailbox.closed_as = event.for_good
    return mailbox


def _advance_deliveries(mailbox: Mailbox, event: DeliveryStateChanged, at: datetime) -> None:
    mailbox.life = event.life or mailbox.life
    if event.state == "failed" and mailbox.closed_as:
        mailbox.undelivered += event.message_ids
    mailbox.heard = {id: h for id, h in mailbox.heard.items() if at - h.at <= EXCHANGE_EXPIRY}
    for id in event.message_ids:
        mailbox.injected.pop(id, None)
        mailbox.steering.discard(id)
        mailbox.fetched.pop(id, None)
        mailbox.unconfirmed.discard(id)
        if event.state == "unconfirmed":
            mailbox.unconfirmed.add(id)
        if event.reason == FETCHED_REASON:
            mailbox.fetched[id] = mailbox.version
        mail = mailbox.queued.pop(id, None) or mailbox.held.pop(id, None)
        if mail and event.state == "injected":
            mailbox.injected[id] = mail
        if mail and mail.letter.sender.is_agent:
            mailbox.heard[mail.letter.sender.id] = LastExchange(exchanges=mail.exchanges, at=at)
