"""The rules of a run, put together."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from relay_domain.runs.decide import attempts, budgets, lifecycle
from relay_domain.runs.decide import waits as asking
from relay_domain.runs.decide import waits as listening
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
"""An offer or a stop is sent right after its commit. This covers a crash in between."""
MAX_EVENTS_AT_ONCE = 2000
"""What follows from a command beyond these is left to a wake-up, so that other runs get a turn."""


class RunDecider(Decider[Run]):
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
                return asking.answer_questions(run, command, now)
            case OfferEvent():
                return listening.take_event(run, command)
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
            return listening.time_out_earliest(state)
        return advance(state, now, None if claimant and _first_claim(events) else claimant)

    def answer(self, state: Run, command: Command[Any], events: Sequence[Event]) -> Model:
        match command:
            case ClaimAttempt() | ReportAttempt():
                started = _first_claim(events)
                return ClaimResult(assignment=assignment_for(state, started) if started else None)
            case StartRun() | CancelRun() | ResumeRun() | AnswerStep():
                return RunReceipt(run_id=command.run_id, status=state.status)
            case OfferEvent():
                return listening.offer_outcome(state, command)
        return Done()

    def schedule(self, state: Run, now: datetime) -> StreamSchedule:
        if state.ended:
            return StreamSchedule(closed=True)
        times = []
        if state.cancelling or budgets.steps_to_stop(state) or (state.queued and not state.stop):
            times.append(now + RESEND_AFTER)
        # With no slot, a delayed step's turn comes with the report that frees one.
        if not state.stop and has_free_slot(state):
            times += [until for until, _ in state.delays[:1]]
        if not state.stop:
            times += (
                [now]
                if has_pending_decisions(state)
                else [until for until, _ in state.deadlines[:1]]
            )
            for until, _ in state.listening_until[:1]:
                times.append(until if until > now else now + RESEND_AFTER)
        holders = tuple(sorted(set(state.running.values())))
        return StreamSchedule(min(times, default=None), holders, paused=state.status == "paused")

    def attachments(self, state: Run) -> Sequence[Content]:
        return state.started.attachments()


def require_run(run: Run | None) -> Run:
    if run is None:
        raise NotFound("There is no such run. `relay runs --all` lists them.")
    return run


def _first_claim(events: Sequence[Event]) -> AttemptStarted | None:
    """Not always the last event: a backoff may have run out just as the claim came."""
    return next((event for event in events if isinstance(event, AttemptStarted)), None)
