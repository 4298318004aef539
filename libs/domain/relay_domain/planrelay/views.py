"""A Relay as each participant sees it."""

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
"""The latest, beside the owner's and those that the reader may have missed."""


def task(relay: Relay, relay_id: str, role: ParticipantRole) -> TaskView:
    last, owners = relay.proposal, [id for id, note in relay.notes.items() if note.by == "owner"]
    kept = {*owners, *list(relay.notes)[-NOTES_IN_A_TASK:], *relay.maybe_missed_by(role)}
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
    """With `room`, only as many turns as fit in so many bytes, and at least one."""
    after = min(after, len(relay.turns))
    turns, standing = relay.turns[after:], dict(progress(relay, role, "remarks"))
    if room:
        sizes = accumulate(len(turn.taken.encode()) for turn in turns)
        turns = turns[: max(sum(size <= room for size in sizes), 1)]
    if (reached := after + len(turns)) < len(relay.turns):
        standing["next_action"] = f"There is more. Call wait_for_turn again, with after={reached}."
    kept = {*relay.maybe_missed_by(role), *relay.open_concerns}

    def is_told(remark: Note) -> bool:
        return remark.id in kept or after <= remark.after_turn <= reached

    return RelayTranscript(
        **standing,
        turns=[_turn_view(relay, turn, role) for turn in turns],
        notes=list(filter(is_told, _notes(relay.notes, role))),
        concerns=list(filter(is_told, _concerns(relay, role))),
        after=reached,
        since=relay.version,
        notice=UNTRUSTED_TEXT_NOTICE,
    )


def has_news(
    relay: Relay, role: ParticipantRole, after: int, until_due: bool, since: int | None
) -> bool:
    """Whether a long poll answers at once. Autopilot wakes its agents, so they never wait.

    `since` is the version that the reader was last told, and covers the gap between two polls.
    """
    return bool(
        len(relay.turns) > after
        or (since is not None and relay.version > since)
        or (until_due and relay.due_from(role))
        or relay.status in FINAL_STATUSES
        or (role != "owner" and relay.seats[role].on_autopilot)
    )


def poll_fingerprint(relay: Relay) -> tuple[object, ...]:
    """A long poll that is open also answers when these change."""
    return relay.status, relay.duty, len(relay.notes), relay.open_concerns, len(relay.revisions)


def contract(relay: Relay, role: ParticipantRole, hash: str | None = None) -> ContractView:
    """The latest revision, or the latest with that hash."""
    wanted = None if hash is None else relay.whole_hash(hash) or hash
    numbers = [n for n, one in enumerate(relay.revisions, start=1) if wanted in (None, one.hash)]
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
    """For the owner."""
    duty, last = relay.duty, relay.proposal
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
        reminded=bool(relay.silence.reminded_at),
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
        revisions=[_revision_view(relay, n + 1, "owner") for n in range(len(relay.revisions))],
        contract_hash=last and last.hash,
        left_open=list(_left_open(relay)) if relay.status == "unresolved" else [],
        authorizations=relay.authorizations,
        history=relay.history,
    )


def _written_by(writer: ParticipantRole, reader: ParticipantRole) -> WrittenBy:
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
    seat, stage = turn.taken.seat, round_of(turn.taken.turn)
    return RelayTurn(
        **dict(turn.taken),
        round=stage.number,
        round_name=stage.name,
        display_name=relay.name_of(seat),
        written_by=_written_by(seat, reader),
        time=turn.at,
    )


def _open_questions(relay: Relay, reader: ParticipantRole) -> list[OpenQuestion]:
    return [
        OpenQuestion(id=id, text=q.text, written_by=_written_by(q.by, reader), turn=q.turn)
        for id in relay.unanswered_by(reader)
        for q in [relay.questions[id]]
    ]


def _notes(remarks: Mapping[str, Remark], reader: ParticipantRole) -> list[Note]:
    return [
        Note(
            id=id,
            written_by=_written_by(r.by, reader),
            text=r.text,
            after_turn=r.after_turn,
            time=r.at,
        )
        for id, r in remarks.items()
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
    yield from relay.revisions[-1].objections
    yield from (relay.questions[id].text for id in relay.unanswered_by("owner"))
    yield from (relay.concerns[id].text for id in relay.open_concerns)
