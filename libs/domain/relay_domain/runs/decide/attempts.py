"""Attempts: which claim wins, and what a report or a loss leads to."""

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
MAX_BACKOFF_SECONDS = 60
FIRST_RATE_LIMIT_PAUSE = timedelta(seconds=2)
"""For a vendor that names no reset time. The pauses then double, up to the longest backoff."""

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
    if run.stop or run.queued.get(command.step) != command.claimant.pool:
        return []
    is_next = command.attempt == len(run.steps[command.step].attempts) + 1
    return start(run, command.step, command.claimant) if is_next else []


def start(run: Run, name: str, claimant: Claimant) -> list[Event]:
    """The money may have run out while the step was queued."""
    number = len(run.steps[name].attempts) + 1
    started = AttemptStarted(step=name, attempt=number, node=claimant.node, holder=claimant.holder)
    return budgets.before_attempt(run, name) or [started]


def record_progress(run: Run, command: ReportProgress) -> list[Event]:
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
    events: list[Event] = []
    for name, holder in run.running.items():
        if holder in command.holders:
            may_have_spent = isinstance(run.work_step(name), PaidStep)
            attempt = run.steps[name].attempts[-1]
            spend = (*attempt.spend, UNKNOWN_SPEND) if may_have_spent else ()
            events.append(AttemptLost(step=name, attempt=attempt.number, spend=spend))
    return events


def fail_if_lost_too_often(run: Run, name: str) -> list[Event]:
    if run.steps[name].losses <= MAX_LOSSES:
        return []
    message = (
        f"Its spawner was lost {MAX_LOSSES + 1} times while it ran. "
        "Look at the spawner's log for the cause, then resume the run."
    )
    return endings.fail_step(run, name, Failure(code=FailureCode.LOST, message=message))


def report(run: Run, command: ReportAttempt, now: datetime) -> list[Event]:
    attempt, outcome, name = run.attempt(command), command.outcome, command.step
    if attempt.report:
        return []
    wins = outcome.status == "succeeded" and run.can_still_succeed(command)
    counts = wins or attempt.status == "running"
    stopped_unasked = outcome.status == "cancelled" and not run.cancelling
    # What a spawner had saved before it crashed may be older than what it had reported.
    is_stale = outcome.status == "lost" and known_usd(outcome.spend) < known_usd(attempt.spend)
    told = (spend for spend in attempt.spend if spend != UNKNOWN_SPEND)
    ended = AttemptEnded(
        step=name,
        attempt=command.attempt,
        status=outcome.status if counts and not stopped_unasked else "lost",
        error=outcome.error,
        exit_code=outcome.exit_code,
        output=outcome.output,
        spend=attempt.spend if is_stale else outcome.spend,
        spend_when_lost=tuple(told) if attempt.status == "lost" else (),
        session_id=outcome.session_id,
        worktree=outcome.worktree,
    )
    if ended.status == "succeeded":
        return [
            ended,
            _success_ending(run, name, outcome),
            *budgets.after_success(run, ended),
        ]
    if ended.status == "failed":
        return [ended, *_after_failure(run, ended, outcome, now)]
    return [ended]


def _route_for_exit(run: Run, name: str, outcome: AttemptOutcome) -> str | None:
    step = run.work_step(name)
    if isinstance(step, CommandStep) and outcome.exit_code is not None:
        return step.after_exit(outcome.exit_code)
    return CONTINUE


def _success_ending(run: Run, name: str, outcome: AttemptOutcome) -> StepEnded:
    way = _route_for_exit(run, name, outcome)
    is_command = isinstance(run.work_step(name), CommandStep)
    return StepEnded(
        step=name,
        status="succeeded",
        continued=way == CONTINUE,
        route=None if way == CONTINUE else way,
        exit_code=(outcome.exit_code or None) if is_command else None,
        handoff=outcome.handoff,
        artifact=outcome.artifact,
    )


def _after_failure(
    run: Run, ended: AttemptEnded, outcome: AttemptOutcome, now: datetime
) -> list[Event]:
    name = ended.step
    error = outcome.error or Failure(code=FailureCode.STEP_FAILED, message="It failed.")
    if _route_for_exit(run, name, outcome) == ABORT or error.reason == MISSING_ENV:
        return endings.abort_run(run, name, error)
    if (events := budgets.after_failure(run, ended, error)) is not None:
        return events
    until = _retry_time(run, name, error, now)
    if until is None or (run.stop and run.stop.status == "succeeded"):
        return endings.fail_step(run, name, error)
    if run.stop:
        # It has tries left, so its on_fail does not apply yet. A resume gives it those tries.
        return endings.abort_run(run, name, error)
    return [StepDelayed(step=name, until=until)]


def _retry_time(run: Run, name: str, error: Failure, now: datetime) -> datetime | None:
    step = run.steps[name]
    if error.code is FailureCode.RATE_LIMIT:
        since = step.rate_limited_since or now
        pause = min(now - since + FIRST_RATE_LIMIT_PAUSE, timedelta(seconds=MAX_BACKOFF_SECONDS))
        until = max(error.retry_at or now + pause, now + timedelta(seconds=1))
        waited = until - since
        return until if waited.total_seconds() <= run.started.options.max_rate_limit_wait else None
    if error.code in _NOT_RETRIED or step.failures >= run.work_step(name).retries:
        return None
    # 1 s, 2 s, 4 s and so on, each within a quarter either way. A hash keeps the jitter pure.
    jitter = 0.75 + crc32(f"{run.started.run_id}/{name}/{step.failures}".encode()) / 2**33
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
    earlier = run.steps[started.step].attempts[: started.attempt - 1]
    results = [a.report for a in earlier if a.report and a.status in ("succeeded", "failed")]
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
    """Find the conversation to go on with. After any other failure, a new one has better odds."""
    for attempt in reversed(earlier):
        if not (_cut_off_by(attempt) or _failure_code(attempt) is FailureCode.HANDOFF_SCHEMA):
            return None
        if session := _session_of(attempt):
            return session
    return None


def _interruption_notice(last: Attempt) -> str | None:
    """Tell the model that its last attempt may have left work half done."""
    what_happened = _cut_off_by(last)
    if not what_happened and _session_of(last):
        was_refused = _failure_code(last) in (None, FailureCode.HANDOFF_SCHEMA)
        what_happened = None if was_refused else "ended with an error"
    return _INTERRUPTION.format(what_happened=what_happened) if what_happened else None


def _cut_off_by(attempt: Attempt) -> str | None:
    if attempt.status in ("lost", "cancelled"):
        return "was interrupted"
    code = _failure_code(attempt)
    return _CUT_OFF_BY.get(code) if code else None


def _failure_code(attempt: Attempt) -> FailureCode | None:
    return attempt.report.error.code if attempt.report and attempt.report.error else None


def _session_of(attempt: Attempt) -> str | None:
    return (attempt.report.session_id if attempt.report else None) or attempt.session_id
