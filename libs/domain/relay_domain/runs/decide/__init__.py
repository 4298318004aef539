"""The run decider, which hands each command to the module that has its rule.

A command's own events come from `lifecycle`, `attempts` or `waits`. Then `advance` is asked what
follows, until nothing does. `bodies` has the rules of loops and maps, `budgets` those of spend, and
`endings` those of a failed step.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from relay_domain.runs.decide import attempts, budgets, lifecycle, waits
from relay_domain.runs.decide.advance import advance, has_free_slot, has_pending_decisions
from relay_domain.runs.decide.attempts import assignment_for
from relay_domain.runs.evolve import evolve
from relay_domain.runs.state import Run
from relay_proto.content import Content
from relay_proto.decider import Decider, StreamSchedule
from relay_proto.errors import NotFound
from relay_proto.model import Model
from relay_proto.runs.commands import (
    AnswerStep,
    CancelRun,
    ClaimAttempt,
    ClaimResult,
    CloseWaits,
    LoseAttempts,
    OfferEvent,
    ReportAttempt,
    ReportProgress,
    ResumeRun,
    StartRun,
)
from relay_proto.runs.events import AttemptStarted
from relay_proto.runs.values import RUN
from relay_proto.runs.views import RunReceipt
from relay_proto.streams import Command, Done, Event

RESEND_AFTER = timedelta(seconds=2)
"""When an offer or a stop is sent again, in case of a crash right after its commit."""
MAX_EVENTS_AT_ONCE = 2000
"""The most events of one command. A wake-up does the rest, so that other runs get a turn."""


class RunDecider(Decider[Run]):
    """Decides what a run does next, and when it needs to be woken."""

    category = RUN
    state_type = Run

    def decide(self, state: Run | None, command: Command[Any], now: datetime) -> list[Event]:
        if isinstance(command, StartRun):
            return [] if state else lifecycle.start(command)
        run = require_run(state)
        match command:
            case ReportAttempt():
                return attempts.report(run, command, now)
            case ReportProgress():
                return attempts.record_progress(run, command)
            case ClaimAttempt():
                return attempts.claim(run, command)
            case LoseAttempts():
                return attempts.lose(run, command)
            case AnswerStep():
                return waits.answer_questions(run, command, now)
            case OfferEvent():
                return waits.take_event(run, command)
            case CancelRun():
                return lifecycle.cancel(run, command.reason)
            case ResumeRun():
                return lifecycle.resume(run, command)
        return []

    def evolve(self, state: Run | None, event: Event, at: datetime) -> Run:
        return evolve(state, event, at)

    def follow_up(
        self, state: Run, command: Command[Any], events: Sequence[Event], now: datetime
    ) -> list[Event]:
        if len(events) >= MAX_EVENTS_AT_ONCE and not state.stop:
            return []
        claimant = command.next_for if isinstance(command, ReportAttempt) else None
        if isinstance(command, CloseWaits) and state.has_overdue_waits(command.as_of):
            return waits.time_out_earliest(state)
        if claimant and _first_claim(events):
            claimant = None  # A report earns its spawner one next attempt.
        return advance(state, now, claimant)

    def answer(self, state: Run, command: Command[Any], events: Sequence[Event]) -> Model:
        match command:
            case ClaimAttempt() | ReportAttempt():
                started = _first_claim(events)
                return ClaimResult(assignment=assignment_for(state, started) if started else None)
            case StartRun() | CancelRun() | ResumeRun() | AnswerStep():
                return RunReceipt(run_id=command.run_id, status=state.status)
            case OfferEvent():
                return waits.offer_outcome(state, command)
        return Done()

    def schedule(self, state: Run, now: datetime) -> StreamSchedule:
        if state.ended:
            return StreamSchedule(closed=True)
        wake_at = min(_wake_times(state, now), default=None)
        holders = tuple(sorted(set(state.running.values())))
        return StreamSchedule(wake_at, holders, paused=state.status == "paused")

    def attachments(self, state: Run) -> Sequence[Content]:
        return state.started.attachments()


def require_run(run: Run | None) -> Run:
    """Return the run, or raise `NotFound` if its stream is empty."""
    if run is None:
        raise NotFound("There is no such run. `relay runs --all` lists them.")
    return run


def _wake_times(run: Run, now: datetime) -> Iterator[datetime]:
    """Yield each time at which the run may have something to decide or to send again."""
    if run.cancelling or budgets.steps_to_stop(run) or (run.queued and not run.stop):
        yield now + RESEND_AFTER
    if run.stop:
        return
    # With no free slot, a delayed step is started by the report that frees a slot.
    if run.delays and has_free_slot(run):
        yield run.delays[0][0]
    if has_pending_decisions(run):
        yield now
    elif run.deadlines:
        yield run.deadlines[0][0]
    if run.listening_until:
        until = run.listening_until[0][0]
        yield until if until > now else now + RESEND_AFTER


def _first_claim(events: Sequence[Event]) -> AttemptStarted | None:
    """Return the attempt that the events started, if any.

    It is not always the last event, since a backoff may have ended just as the claim came.
    """
    return next((event for event in events if isinstance(event, AttemptStarted)), None)
