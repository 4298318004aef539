"""What a spawner is told about the attempt that it has claimed."""

from relay_flows.references import uses
from relay_flows.run import budgets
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
    names = (use.target.name for use in uses(run.flow.spec.steps[started.step]))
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
        handoffs={name: run.handoffs[name] for name in names if name in run.handoffs},
        handoffs_written=len(run.handoffs),
        call=len(results),
        correction=error.message if error and error.code is FailureCode.HANDOFF_SCHEMA else None,
        resume_session=earlier[-1].session_id if resumable else None,
        budget_left_usd=budgets.left_usd(run, started.step),
    )
