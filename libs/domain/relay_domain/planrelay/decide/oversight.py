"""The rules for what a Relay's owner and moderator do: remarks, rounds, authorizing, cancelling."""

from collections.abc import Sized
from datetime import datetime

from relay_domain.planrelay.guidance import NO_SUCH_HASH
from relay_domain.planrelay.state import Relay
from relay_proto.errors import Forbidden, LimitExceeded, NotAgreed, NotFound, StaleContract
from relay_proto.faults import did_you_mean
from relay_proto.planrelay import events
from relay_proto.planrelay.commands import (
    AddRounds,
    Authorize,
    CancelRelay,
    ClearConcern,
    PostNote,
    RaiseConcern,
)
from relay_proto.planrelay.values import BUILDERS, ParticipantRole
from relay_proto.streams import Event

MAX_ROUNDS = 100
"""The most rounds of a Relay, including those that the owner adds."""
MAX_REMARKS = 200
"""The most notes of a Relay, and also the most concerns."""


def post_note(relay: Relay, command: PostNote, now: datetime) -> list[Event]:
    """Store a note, which advises the builders and blocks nothing."""
    _require_overseer(relay, command.by.role)
    id = _next_id("N", relay.notes, "notes")
    return [events.NotePosted(id=id, by=command.by.role, text=command.text)]


def raise_concern(relay: Relay, command: RaiseConcern, now: datetime) -> list[Event]:
    """Store a concern, which blocks agreement until it is cleared."""
    _require_overseer(relay, command.by.role)
    id = _next_id("C", relay.concerns, "concerns")
    return [events.ConcernRaised(id=id, by=command.by.role, text=command.text)]


def clear_concern(relay: Relay, command: ClearConcern, now: datetime) -> list[Event]:
    """Clear a concern, unless it has been cleared already."""
    _require_overseer(relay, command.by.role)
    id = command.concern_id
    if id not in relay.concerns:
        raise NotFound(f"There is no concern {id!r}.{did_you_mean(id, relay.open_concerns)}")
    return [events.ConcernCleared(id=id, by=command.by.role)] if relay.concerns[id].open else []


def add_rounds(relay: Relay, command: AddRounds, now: datetime) -> list[Event]:
    """Raise the round limit, and reopen the discussion if it has closed."""
    relay.require_not_cancelled()
    limit = relay.round_limit + command.rounds
    if limit > MAX_ROUNDS:
        raise LimitExceeded(
            f"That makes {limit} rounds, over the limit of {MAX_ROUNDS}. Add fewer, or create "
            "another Relay."
        )
    added = events.RoundsAdded(round_limit=limit)
    return [added, events.DiscussionOpened()] if relay.closed_by else [added]


def authorize(relay: Relay, command: Authorize, now: datetime) -> list[Event]:
    """Set or withdraw authorizations. Setting one needs an agreed contract."""
    flags = command.request.model_dump(exclude={"hash"}, exclude_none=True)
    if any(flags.values()):
        if relay.status != "agreed":
            raise NotAgreed(
                f"The Relay's status is {relay.status!r}. Set a flag once it is 'agreed'."
            )
        if command.request.hash is not None:
            _require_latest(relay, command.request.hash)
    wanted = relay.authorizations.model_copy(update=flags)
    if wanted == relay.authorizations:
        return []
    return [events.AuthorizationsSet(authorizations=wanted)]


def cancel(relay: Relay, command: CancelRelay, now: datetime) -> list[Event]:
    """Cancel the Relay, unless it has been cancelled already."""
    return [] if relay.status == "cancelled" else [events.RelayCancelled()]


def _require_latest(relay: Relay, given: str) -> None:
    hash = relay.whole_hash(given)
    if not hash:
        raise StaleContract(f"{NO_SUCH_HASH} `relay planrelay show` prints the agreed one.")
    if hash != relay.revisions[-1].hash:
        raise StaleContract("Another revision has been agreed. Read it, then authorize that.")


def _require_overseer(relay: Relay, role: ParticipantRole) -> None:
    relay.require_not_cancelled()
    if role in BUILDERS:
        raise Forbidden(
            "Notes and concerns are for the moderator and the owner. Say it in your turn, or as an "
            "objection to the contract."
        )


def _next_id(prefix: str, earlier: Sized, what: str) -> str:
    if len(earlier) >= MAX_REMARKS:
        raise LimitExceeded(f"This Relay is at its limit of {MAX_REMARKS} {what}.")
    return f"{prefix}{len(earlier) + 1}"
