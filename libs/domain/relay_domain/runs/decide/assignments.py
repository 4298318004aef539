"""What a spawner is told about the attempt that it has claimed."""

from relay_domain.runs import values
from relay_domain.runs.decide import budgets
from relay_domain.runs.state import Attempt, Run
from relay_flows import ids
from relay_proto.runs.events import AttemptStarted
from relay_proto.runs.failures import FailureCode
from relay_proto.runs.values import Assignment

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


def assignment(run: Run, started: AttemptStarted) -> Assignment:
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
        values=values.used_by(run, started.step),
        handoffs_written=sum(len(run.scopes[key].written) for key in ids.outwards(scope)),
        absent_handoffs=run.absent_handoffs(scope),
        worktree=run.scopes[scope].worktree,
        call=run.steps[started.step].call or 0,
        correction=error.message if error and error.code is FailureCode.HANDOFF_SCHEMA else None,
        interruption=_interruption(earlier[-1]) if earlier else None,
        resume_session=session,
        budget_left_usd=budgets.left_usd(run, started.step),
    )


def _session_to_resume(earlier: list[Attempt]) -> str | None:
    """Find the conversation to go on with. After any other failure, a new one has better odds."""
    for attempt in reversed(earlier):
        if not (_cut_off_by(attempt) or _failure_code(attempt) is FailureCode.HANDOFF_SCHEMA):
            return None
        if session := _session_of(attempt):
            return session
    return None


def _interruption(last: Attempt) -> str | None:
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
