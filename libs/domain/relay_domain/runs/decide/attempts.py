"""Attempts: which claim wins, and what a report or a loss leads to."""

from datetime import datetime, timedelta
from zlib import crc32

from relay_domain.runs.decide import budgets, endings
from relay_domain.runs.state import Run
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
from relay_proto.runs.values import MISSING_ENV, Claimant, Outcome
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


def progress(run: Run, command: ReportProgress) -> list[Event]:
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


def lost_too_often(run: Run, name: str) -> list[Event]:
    if run.steps[name].losses <= MAX_LOSSES:
        return []
    message = (
        f"Its spawner was lost {MAX_LOSSES + 1} times while it ran. "
        "Look at the spawner's log for the cause, then resume the run."
    )
    return endings.fail(run, name, Failure(code=FailureCode.LOST, message=message))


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
            _succeeded(run, name, outcome),
            *budgets.after_success(run, ended),
        ]
    if ended.status == "failed":
        return [ended, *_failed(run, ended, outcome, now)]
    return [ended]


def _after_exit(run: Run, name: str, outcome: Outcome) -> str | None:
    step = run.work_step(name)
    if isinstance(step, CommandStep) and outcome.exit_code is not None:
        return step.after_exit(outcome.exit_code)
    return CONTINUE


def _succeeded(run: Run, name: str, outcome: Outcome) -> StepEnded:
    way = _after_exit(run, name, outcome)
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


def _failed(run: Run, ended: AttemptEnded, outcome: Outcome, now: datetime) -> list[Event]:
    name = ended.step
    error = outcome.error or Failure(code=FailureCode.STEP_FAILED, message="It failed.")
    if _after_exit(run, name, outcome) == ABORT or error.reason == MISSING_ENV:
        return endings.abort(run, name, error)
    if (events := budgets.after_failure(run, ended, error)) is not None:
        return events
    until = _next_try(run, name, error, now)
    if until is None or (run.stop and run.stop.status == "succeeded"):
        return endings.fail(run, name, error)
    if run.stop:
        # It has tries left, so its on_fail does not apply yet. A resume gives it those tries.
        return endings.abort(run, name, error)
    return [StepDelayed(step=name, until=until)]


def _next_try(run: Run, name: str, error: Failure, now: datetime) -> datetime | None:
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
