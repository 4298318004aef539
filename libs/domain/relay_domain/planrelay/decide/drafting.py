"""The rules for submitting a Relay's contract, and for reviewing it."""

from datetime import datetime
from typing import Any

from relay_domain.planrelay.contract_checks import validate_contract
from relay_domain.planrelay.guidance import next_action
from relay_domain.planrelay.state import Relay
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import (
    DiscussionOver,
    Forbidden,
    InvalidContract,
    InvalidRequest,
    LimitExceeded,
    NotAuthor,
    NotYourTurn,
    StaleContract,
)
from relay_proto.faults import Fault
from relay_proto.planrelay.commands import ReviewContract, SubmitContract
from relay_proto.planrelay.events import ContractReviewed, ContractSubmitted
from relay_proto.planrelay.seat_views import ContractPreflight
from relay_proto.planrelay.values import ParticipantRole
from relay_proto.streams import Event

MAX_REVISIONS = 100
MAX_REVIEWS = 10
"""The most rejections of one revision. The history keeps each, so there must be a limit."""


class Propose(SubmitContract):
    """A submitted contract whose examples the service has checked already."""

    example_faults: tuple[Fault, ...]
    """The result of that check. A schema decides how long it takes, so no rule may run it."""


def preflight(
    relay: Relay, role: ParticipantRole, draft: Any, example_faults: tuple[Fault, ...]
) -> ContractPreflight:
    """Validate a draft without storing it, and say what to do next."""
    try:
        contract = validate_contract(draft, relay.setup, example_faults)
    except InvalidContract as refused:
        advice = "Mend each of the `errors`, and check it again."
        return ContractPreflight(valid=False, errors=refused.faults, next_action=advice)
    advice = next_action(relay, role)
    if relay.due_from(role) == "contract":
        advice = "Send the same to submit_contract (PUT contract)."
    return ContractPreflight(
        valid=True, hash=contract.hash(), next_action=f"It is valid, and not stored. {advice}"
    )


def propose(relay: Relay, command: Propose, now: datetime) -> list[Event]:
    """Store the author's draft as a new revision, unless it equals the pending or agreed one."""
    role = command.by.role
    _require_still_open(relay, role)
    if role != relay.author:
        raise NotAuthor(f"Only {relay.author} writes the contract. {next_action(relay, role)}")
    if relay.status in ("setup", "discussing"):
        raise NotYourTurn(f"The discussion has not closed yet. {next_action(relay, role)}")
    contract = validate_contract(jsontext.parse(command.draft), relay.setup, command.example_faults)
    hash = contract.hash()
    last = relay.proposal
    if last and last.hash == hash and last.verdict != "rejected":
        return []
    if len(relay.revisions) >= MAX_REVISIONS:
        raise LimitExceeded(
            f"This Relay is at its limit of {MAX_REVISIONS} revisions. Ask the owner for another."
        )
    return [ContractSubmitted(hash=hash, contract=Content.of(contract.encode()))]


def review(relay: Relay, command: ReviewContract, now: datetime) -> list[Event]:
    """Store the reviewer's verdict on the latest revision. The same verdict again does nothing."""
    role = command.by.role
    last = relay.proposal
    reviewed = ContractReviewed(**dict(command.request))
    verdict = (reviewed.hash, "accepted" if reviewed.accept else "rejected", reviewed.objections)
    if role == relay.reviewer and last and (last.hash, last.verdict, last.objections) == verdict:
        return []
    _require_still_open(relay, role)
    if role != relay.reviewer:
        raise Forbidden(f"Only {relay.reviewer} reviews the contract. {next_action(relay, role)}")
    if not last:
        raise StaleContract(f"No contract is waiting for review. {next_action(relay, role)}")
    if reviewed.hash != last.hash:
        raise StaleContract(f"That is not the hash of the latest one. {next_action(relay, role)}")
    if reviewed.accept and reviewed.objections:
        advice = 'To have them met, send "accept": false. To accept it as it is, leave them out.'
        fault = Fault(path="objections", message=advice)
        raise InvalidRequest("An acceptance takes no objections. Send it again.", [fault])
    if relay.status == "agreed":
        raise DiscussionOver("You have accepted this one. To reopen it, ask the owner for rounds.")
    if not (reviewed.accept or reviewed.objections):
        fault = Fault(path="objections", message="Give one or more, so that the author can act.")
        raise InvalidRequest("A rejection must say what to change. Send it again.", [fault])
    subject = str(len(relay.revisions))
    earlier = sum((entry.kind, entry.subject) == ("rejected", subject) for entry in relay.history)
    if earlier >= MAX_REVIEWS and not reviewed.accept:
        raise LimitExceeded(
            f"You have rejected this revision {MAX_REVIEWS} times, which is the limit. "
            f"{next_action(relay, role)}"
        )
    return [reviewed]


def _require_still_open(relay: Relay, role: ParticipantRole) -> None:
    if relay.status in ("unresolved", "cancelled"):
        raise DiscussionOver(next_action(relay, role))
