"""What a spawner is told about the attempt that it has claimed."""

from relay_flows import ids
from relay_flows.run import budgets, values
from relay_flows.run.state import Run
from relay_proto.failures import FailureCode
from relay_proto.runs.events import AttemptStarted
from relay_proto.runs.terms import Assignment

_CONTINUES_THE_CONVERSATION = (FailureCode.HANDOFF_SCHEMA, FailureCode.RATE_LIMIT)


def assignment(run: Run, started: AttemptStarted) -> Assignment:
    earlier = [a.report for a in run.steps[started.step].attempts if a.report]
    results = [report for report in earlier if report.status in ("succeeded", "failed")]
    error = results[-1].error if results else None
    resumable = earlier and (
        earlier[-1].status == "lost" or (error and error.code in _CONTINUES_THE_CONVERSATION)
    )
    session = earlier[-1].session_id if resumable else None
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
        epoch=run.epoch,
        traceparent=run.started.traceparent,
        lineage=run.lineage,
        values=values.used_by(run, started.step),
        handoffs_written=sum(len(run.scopes[key].written) for key in ids.outwards(scope)),
        worktree=run.scopes[scope].worktree,
        call=run.steps[started.step].call or 0,
        correction=error.message if error and error.code is FailureCode.HANDOFF_SCHEMA else None,
        resume_session=session,
        budget_left_usd=budgets.left_usd(run, started.step),
    )
