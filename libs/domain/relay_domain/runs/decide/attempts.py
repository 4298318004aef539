"""The rules of attempts: claims, reports, losses and retries.

This module also builds the assignment, which tells a spawner all that it needs for an attempt that
it has claimed.
"""

from datetime import datetime, timedelta
from zlib import crc32

from relay_domain.runs import values
from relay_domain.runs.decide import budgets, endings
from relay_domain.runs.state import Attempt, Run
from relay_flows import ids
from relay_proto.runs.commands import ClaimAttempt, LoseAttempts, ReportAttempt, ReportProgress
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptProgressed,
    AttemptStarted,
    StepDelayed,
    StepEnded,
)
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.flow import ABORT, CONTINUE, CommandStep, PaidStep
from relay_proto.runs.values import MISSING_ENV, Assignment, AttemptOutcome, Claimant
from relay_proto.spend import UNKNOWN_SPEND, known_usd
from relay_proto.streams import Event

MAX_LOSSES = 3
"""How many lost attempts a step survives. A loss uses up no retry."""
MAX_BACKOFF_SECONDS = 60
FIRST_RATE_LIMIT_PAUSE = timedelta(seconds=2)
"""The first pause if the vendor names no reset time. It doubles, up to the longest backoff."""

# Another try would fail in the same way.
_NOT_RETRIED = {
    FailureCode.AGENTS_RESOLUTION,
    FailureCode.AUTHENTICATION,
    FailureCode.BUDGET,
    FailureCode.INVALID_VALUE,
    FailureCode.MISSING_VALUE,
    FailureCode.NO_PROVIDER,
}


def claim(run: Run, command: ClaimAttempt) -> list[Event]:
    """Start the attempt if it is still queued for the claimant's pool. Only one claim wins."""
    if run.stop or run.queued.get(command.step) != command.claimant.pool:
        return []
    is_next = command.attempt == len(run.steps[command.step].attempts) + 1
    return start(run, command.step, command.claimant) if is_next else []


def start(run: Run, id: str, claimant: Claimant) -> list[Event]:
    """Start a step's next attempt, unless the budget ran out while the step was queued."""
    number = len(run.steps[id].attempts) + 1
    started = AttemptStarted(step=id, attempt=number, node=claimant.node, holder=claimant.holder)
    return budgets.before_attempt(run, id) or [started]


def record_progress(run: Run, command: ReportProgress) -> list[Event]:
    """Record the spend and the conversation id of an attempt that is still running."""
    if run.attempt(command).status != "running":
        return []
    progressed = AttemptProgressed(
        step=command.step,
        attempt=command.attempt,
        spend=command.spend,
        session_id=command.session_id,
    )
    return [progressed]


def lose(run: Run, command: LoseAttempts) -> list[Event]:
    """Mark as lost every attempt that runs under one of the expired leases."""
    events: list[Event] = []
    for id, holder in run.running.items():
        if holder in command.holders:
            may_have_spent = isinstance(run.work_step(id), PaidStep)
            attempt = run.steps[id].attempts[-1]
            spend = (*attempt.spend, UNKNOWN_SPEND) if may_have_spent else ()
            events.append(AttemptLost(step=id, attempt=attempt.number, spend=spend))
    return events


def fail_if_lost_too_often(run: Run, id: str) -> list[Event]:
    """Fail a step that has lost too many attempts. Otherwise return no events."""
    if run.steps[id].losses <= MAX_LOSSES:
        return []
    message = (
        f"Its spawner was lost {MAX_LOSSES + 1} times while it ran. "
        "Look at the spawner's log for the cause, then resume the run."
    )
    return endings.fail_step(run, id, Failure(code=FailureCode.LOST, message=message))


def report(run: Run, command: ReportAttempt, now: datetime) -> list[Event]:
    """Record an attempt's outcome, and then end the step or schedule its retry.

    A second report of the same attempt changes nothing. The late report of a lost attempt counts
    only if it is a success and no replacement has been claimed.
    """
    attempt = run.attempt(command)
    outcome = command.outcome
    id = command.step
    if attempt.report:
        return []
    wins = outcome.status == "succeeded" and run.can_still_succeed(command)
    counts = wins or attempt.status == "running"
    stopped_unasked = outcome.status == "cancelled" and not run.cancelling
    # What a spawner had saved before it crashed may be older than what it had reported.
    is_stale = outcome.status == "lost" and known_usd(outcome.spend) < known_usd(attempt.spend)
    known_spend = (spend for spend in attempt.spend if spend != UNKNOWN_SPEND)
    ended = AttemptEnded(
        step=id,
        attempt=command.attempt,
        status=outcome.status if counts and not stopped_unasked else "lost",
        error=outcome.error,
        exit_code=outcome.exit_code,
        output=outcome.output,
        spend=attempt.spend if is_stale else outcome.spend,
        spend_when_lost=tuple(known_spend) if attempt.status == "lost" else (),
        session_id=outcome.session_id,
        worktree=outcome.worktree,
    )
    if ended.status == "succeeded":
        return [
            ended,
            _success_ending(run, id, outcome),
            *budgets.after_success(run, ended),
        ]
    if ended.status == "failed":
        return [ended, *_after_failure(run, ended, outcome, now)]
    return [ended]


def _route_for_exit(run: Run, id: str, outcome: AttemptOutcome) -> str | None:
    """Return where a command's exit code leads: a step, `CONTINUE`, `ABORT`, or None to fail."""
    step = run.work_step(id)
    if isinstance(step, CommandStep) and outcome.exit_code is not None:
        return step.after_exit(outcome.exit_code)
    return CONTINUE


def _success_ending(run: Run, id: str, outcome: AttemptOutcome) -> StepEnded:
    route = _route_for_exit(run, id, outcome)
    is_command = isinstance(run.work_step(id), CommandStep)
    return StepEnded(
        step=id,
        status="succeeded",
        continued=route == CONTINUE,
        route=None if route == CONTINUE else route,
        exit_code=(outcome.exit_code or None) if is_command else None,
        handoff=outcome.handoff,
        artifact=outcome.artifact,
    )


def _after_failure(
    run: Run, ended: AttemptEnded, outcome: AttemptOutcome, now: datetime
) -> list[Event]:
    """Return what follows a failed attempt: a retry, the step's failure, or the run's."""
    id = ended.step
    error = outcome.error or Failure(code=FailureCode.STEP_FAILED, message="It failed.")
    if _route_for_exit(run, id, outcome) == ABORT or error.reason == MISSING_ENV:
        return endings.abort_run(run, id, error)
    budget_events = budgets.after_failure(run, ended, error)
    if budget_events is not None:
        return budget_events
    until = _retry_time(run, id, error, now)
    if until is None or (run.stop and run.stop.status == "succeeded"):
        return endings.fail_step(run, id, error)
    if run.stop:
        # The step has retries left, so its on_fail does not apply yet. A resume uses those retries.
        return endings.abort_run(run, id, error)
    return [StepDelayed(step=id, until=until)]


def _retry_time(run: Run, id: str, error: Failure, now: datetime) -> datetime | None:
    """Return when to try the step again, or None if its failure is final."""
    step = run.steps[id]
    if error.code is FailureCode.RATE_LIMIT:
        since = step.rate_limited_since or now
        pause = min(now - since + FIRST_RATE_LIMIT_PAUSE, timedelta(seconds=MAX_BACKOFF_SECONDS))
        until = max(error.retry_at or now + pause, now + timedelta(seconds=1))
        waited = until - since
        return until if waited.total_seconds() <= run.started.options.max_rate_limit_wait else None
    if error.code in _NOT_RETRIED or step.failures >= run.work_step(id).retries:
        return None
    # 1 s, 2 s, 4 s and so on, each within a quarter either way. A hash keeps the jitter pure.
    jitter = 0.75 + crc32(f"{run.started.run_id}/{id}/{step.failures}".encode()) / 2**33
    return now + timedelta(seconds=min(2**step.failures, MAX_BACKOFF_SECONDS) * jitter)


_CUT_OFF_BY = {
    FailureCode.TIMEOUT: "timed out, and was cut off",
    FailureCode.RATE_LIMIT: "was cut off by a rate limit",
    FailureCode.BUDGET: "was cut off by a spending limit",
    FailureCode.AUTHENTICATION: "was cut off by a login that failed",
}
_INTERRUPTION = (
    "Your last attempt at this task {what_happened}. Any changes that it made are still in place, "
    "and may be half done. Check what has been done, keep what is right, and finish the task."
)


def assignment_for(run: Run, started: AttemptStarted) -> Assignment:
    """Return what a spawner needs to run an attempt that it has claimed."""
    earlier = run.steps[started.step].attempts[: started.attempt - 1]
    results = [
        attempt.report
        for attempt in earlier
        if attempt.report and attempt.status in ("succeeded", "failed")
    ]
    error = results[-1].error if results else None
    session = _session_to_resume(earlier)
    if conversation := run.flow.conversation(started.step):
        session = run.sessions.get(conversation)
    scope = ids.scope_of(started.step)
    return Assignment(
        run_id=run.started.run_id,
        step=started.step,
        attempt=started.attempt,
        flow=run.started.flow,
        bundle=run.started.bundle,
        input=run.started.input,
        options=run.started.options,
        env_source=run.env_source,
        env_names=run.env_names,
        depth=run.depth,
        epoch=run.epoch,
        traceparent=run.started.traceparent,
        lineage=run.lineage,
        values=values.contents_used_by(run, started.step),
        handoffs_written=sum(len(run.scopes[key].written) for key in ids.enclosing_scopes(scope)),
        absent_handoffs=run.absent_handoffs(scope),
        worktree=run.scopes[scope].worktree,
        call=run.steps[started.step].call or 0,
        correction=error.message if error and error.code is FailureCode.HANDOFF_SCHEMA else None,
        interruption=_interruption_notice(earlier[-1]) if earlier else None,
        resume_session=session,
        budget_left_usd=budgets.remaining_usd(run, started.step),
    )


def _session_to_resume(earlier: list[Attempt]) -> str | None:
    """Return the conversation to continue after an interruption or a refused reply.

    After any other failure, a new conversation has better odds.
    """
    for attempt in reversed(earlier):
        if not (_cut_off_by(attempt) or _failure_code(attempt) is FailureCode.HANDOFF_SCHEMA):
            return None
        if session := _session_of(attempt):
            return session
    return None


def _interruption_notice(last: Attempt) -> str | None:
    """Return the text that tells the model that its last attempt may have left work half done."""
    what_happened = _cut_off_by(last)
    if not what_happened and _session_of(last):
        was_refused = _failure_code(last) in (None, FailureCode.HANDOFF_SCHEMA)
        what_happened = None if was_refused else "ended with an error"
    return _INTERRUPTION.format(what_happened=what_happened) if what_happened else None


def _cut_off_by(attempt: Attempt) -> str | None:
    """Say what interrupted an attempt, or return None if the attempt ended by itself."""
    if attempt.status in ("lost", "cancelled"):
        return "was interrupted"
    code = _failure_code(attempt)
    return _CUT_OFF_BY.get(code) if code else None


def _failure_code(attempt: Attempt) -> FailureCode | None:
    return attempt.report.error.code if attempt.report and attempt.report.error else None


def _session_of(attempt: Attempt) -> str | None:
    return (attempt.report.session_id if attempt.report else None) or attempt.session_id
