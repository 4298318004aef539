"""Builds the views of a Relay. Each participant sees who wrote what from its own position."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from relay_domain.planrelay.guidance import (
    NO_SUCH_HASH,
    UNTRUSTED_TEXT_NOTICE,
    next_action,
    progress,
    round_of,
)
from relay_domain.planrelay.state import ContractRevision, Relay, Remark, TakenTurn
from relay_proto.errors import NotFound
from relay_proto.planrelay import views
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.seat_views import (
    Concern,
    ContractView,
    Note,
    Objection,
    OpenQuestion,
    ParticipantView,
    RelayTranscript,
    RelayTurn,
    RevisionView,
    Round,
    TaskView,
    WrittenBy,
)
from relay_proto.planrelay.values import (
    BUILDERS,
    FINAL_STATUSES,
    ParticipantRole,
    other_builder,
    requirements_of,
)
from relay_proto.streams import Stream

NOTES_IN_A_TASK = 5
"""How many recent notes a task has, besides the owner's and those possibly missed."""


def task(relay: Relay, relay_id: str, role: ParticipantRole) -> TaskView:
    """Return all that a participant needs in order to act: the answer of `get_task`."""
    last = relay.proposal
    owner_notes = [id for id, note in relay.notes.items() if note.by == "owner"]
    kept = {*owner_notes, *list(relay.notes)[-NOTES_IN_A_TASK:], *relay.maybe_missed_by(role)}
    return TaskView(
        **dict(progress(relay, role, "remarks")),
        **dict(relay.setup) | {"round_limit": relay.round_limit},
        relay_id=relay_id,
        you=_party_view(relay, role),
        other_agent=_party_view(relay, other_builder(role)) if role in BUILDERS else None,
        builders=[_party_view(relay, seat) for seat in BUILDERS],
        requirements=requirements_of(relay.setup),
        authorizations=relay.authorizations,
        round=_current_round(relay),
        closed_by=relay.closed_by,
        stalled=relay.stalled,
        open_questions=_open_questions(relay, role),
        notes=[note for note in _notes(relay.notes, role) if note.id in kept],
        concerns=[
            concern for concern in _concerns(relay, role) if concern.open or concern.id in kept
        ],
        contract_hash=last and last.hash,
        objections=_objections(relay, last, role) if last else [],
        notice=UNTRUSTED_TEXT_NOTICE,
    )


def transcript(
    relay: Relay, role: ParticipantRole, after: int, room: int | None = None
) -> RelayTranscript:
    """Return the turns after `after`, with their notes and concerns.

    With `room`, return only as many turns as fit in that many bytes, and at least one.
    """
    after = min(after, len(relay.turns))
    turns = relay.turns[after:]
    status = dict(progress(relay, role, "remarks"))
    if room:
        sizes = accumulate(len(turn.taken.encode()) for turn in turns)
        turns = turns[: max(sum(size <= room for size in sizes), 1)]
    reached = after + len(turns)
    if reached < len(relay.turns):
        status["next_action"] = f"There is more. Call wait_for_turn again, with after={reached}."
    kept = {*relay.maybe_missed_by(role), *relay.open_concerns}

    def is_included(remark: Note) -> bool:
        return remark.id in kept or after <= remark.after_turn <= reached

    return RelayTranscript(
        **status,
        turns=[_turn_view(relay, turn, role) for turn in turns],
        notes=list(filter(is_included, _notes(relay.notes, role))),
        concerns=list(filter(is_included, _concerns(relay, role))),
        after=reached,
        since=relay.version,
        notice=UNTRUSTED_TEXT_NOTICE,
    )


def has_news(
    relay: Relay, role: ParticipantRole, after: int, until_due: bool, since: int | None
) -> bool:
    """Return whether a long poll answers at once.

    `since` is the version that the reader last saw, which covers the gap between two polls. A seat
    on autopilot never waits, because the autopilot wakes its agent.
    """
    return bool(
        len(relay.turns) > after
        or (since is not None and relay.version > since)
        or (until_due and relay.due_from(role))
        or relay.status in FINAL_STATUSES
        or (role != "owner" and relay.seats[role].on_autopilot)
    )


def poll_fingerprint(relay: Relay) -> tuple[object, ...]:
    """Return the facts whose change also ends a long poll that is waiting."""
    return relay.status, relay.duty, len(relay.notes), relay.open_concerns, len(relay.revisions)


def contract(relay: Relay, role: ParticipantRole, hash: str | None = None) -> ContractView:
    """Return the latest revision of the contract, or the latest with the given hash."""
    wanted = None if hash is None else relay.whole_hash(hash) or hash
    numbers = [
        number
        for number, revision in enumerate(relay.revisions, start=1)
        if wanted in (None, revision.hash)
    ]
    if not numbers:
        what = NO_SUCH_HASH if hash else "There is no contract yet."
        advice = (
            "`relay planrelay show` says more." if role == "owner" else next_action(relay, role)
        )
        raise NotFound(f"{what} {advice}")
    is_latest = numbers[-1] == len(relay.revisions)
    return ContractView(
        **dict(progress(relay, role, "contract" if is_latest else None)),
        **dict(_revision_view(relay, numbers[-1], role)),
        written_by=_written_by(relay.author, role),
        contract=Contract.model_validate_json(relay.revisions[numbers[-1] - 1].contract.data),
        notice=UNTRUSTED_TEXT_NOTICE,
    )


def overview(relay: Relay, stream: Stream) -> views.RelayView:
    """Return the whole Relay as its owner sees it."""
    duty = relay.duty
    last = relay.proposal
    return views.RelayView(
        **dict(relay.setup) | {"round_limit": relay.round_limit},
        id=stream.id,
        workspace=stream.workspace,
        version=relay.version,
        created_at=relay.created_at,
        status=relay.status,
        round=_current_round(relay),
        turns=len(relay.turns),
        closed_by=relay.closed_by,
        waiting_for=duty.seat if duty else None,
        due=duty.kind if duty else None,
        reminded=bool(relay.duty_timer.reminded_at),
        stalled=relay.stalled,
        seats={
            name: views.SeatView(
                display_name=relay.name_of(name),
                client=seat.client,
                joined=bool(seat.holder),
                on_autopilot=seat.on_autopilot,
                invitation_expires_at=(
                    relay.invitations[seat.invitation].expires_at if seat.invitation else None
                ),
            )
            for name, seat in relay.seats.items()
        },
        requirements=requirements_of(relay.setup),
        open_questions=_open_questions(relay, "owner"),
        notes=_notes(relay.notes, "owner"),
        concerns=_concerns(relay, "owner"),
        revisions=[
            _revision_view(relay, index + 1, "owner") for index in range(len(relay.revisions))
        ],
        contract_hash=last and last.hash,
        left_open=list(_left_open(relay)) if relay.status == "unresolved" else [],
        authorizations=relay.authorizations,
        history=relay.history,
    )


def _written_by(writer: ParticipantRole, reader: ParticipantRole) -> WrittenBy:
    """Return how a reader is told who wrote something, such as `you` or `other_agent`."""
    if reader == "owner":
        return writer
    if writer == reader:
        return "you"
    return "other_agent" if reader in BUILDERS and writer in BUILDERS else writer


def _party_view(relay: Relay, role: ParticipantRole) -> ParticipantView:
    repo = relay.setup.builder(role).repo if role in BUILDERS else None
    return ParticipantView(seat=role, display_name=relay.name_of(role), repo=repo)


def _current_round(relay: Relay) -> Round:
    return round_of(len(relay.turns) if relay.closed_by else relay.next_turn)


def _turn_view(relay: Relay, turn: TakenTurn, reader: ParticipantRole) -> RelayTurn:
    seat = turn.taken.seat
    turn_round = round_of(turn.taken.turn)
    return RelayTurn(
        **dict(turn.taken),
        round=turn_round.number,
        round_name=turn_round.name,
        display_name=relay.name_of(seat),
        written_by=_written_by(seat, reader),
        time=turn.at,
    )


def _open_questions(relay: Relay, reader: ParticipantRole) -> list[OpenQuestion]:
    questions = {id: relay.questions[id] for id in relay.unanswered_by(reader)}
    return [
        OpenQuestion(
            id=id, text=asked.text, written_by=_written_by(asked.by, reader), turn=asked.turn
        )
        for id, asked in questions.items()
    ]


def _notes(remarks: Mapping[str, Remark], reader: ParticipantRole) -> list[Note]:
    return [
        Note(
            id=id,
            written_by=_written_by(remark.by, reader),
            text=remark.text,
            after_turn=remark.after_turn,
            time=remark.at,
        )
        for id, remark in remarks.items()
    ]


def _concerns(relay: Relay, reader: ParticipantRole) -> list[Concern]:
    notes = _notes(relay.concerns, reader)
    return [Concern(**dict(note), open=relay.concerns[note.id].open) for note in notes]


def _objections(
    relay: Relay, revision: ContractRevision, reader: ParticipantRole
) -> list[Objection]:
    source = _written_by(relay.reviewer, reader)
    return [Objection(written_by=source, text=text) for text in revision.objections]


def _revision_view(relay: Relay, number: int, reader: ParticipantRole) -> RevisionView:
    revision = relay.revisions[number - 1]
    accepting = BUILDERS if revision.verdict == "accepted" else (relay.author,)
    return RevisionView(
        revision=number,
        hash=revision.hash,
        accepted_by=list(accepting) if revision.stands else [],
        rejected=revision.verdict == "rejected",
        objections=_objections(relay, revision, reader),
        submitted_at=revision.at,
    )


def _left_open(relay: Relay) -> Iterable[str]:
    """Yield the objections, questions and concerns that an unresolved Relay leaves open."""
    yield from relay.revisions[-1].objections
    yield from (relay.questions[id].text for id in relay.unanswered_by("owner"))
    yield from (relay.concerns[id].text for id in relay.open_concerns)
