"""Answers the queries about a run, and builds the view that callers see. Nothing is changed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from relay_domain.runs import values
from relay_domain.runs.decide import require_run
from relay_domain.runs.fork_plan import plan_fork
from relay_domain.runs.state import Attempt, Run
from relay_flows.compiled import providers_of
from relay_proto.errors import NotFound
from relay_proto.model import Model
from relay_proto.runs.commands import (
    AttemptConfirmation,
    ConfirmAttempt,
    FindOutput,
    GetRun,
    HandoffList,
    ListHandoffs,
    OutputLocation,
    PlanFork,
    RunCommand,
)
from relay_proto.runs.failures import FailureCode
from relay_proto.runs.flow import AgentStep, PromptStep
from relay_proto.runs.views import (
    AttemptView,
    OpenAsk,
    OpenWait,
    RunDetails,
    StepCounts,
    StepView,
    StepWait,
    StoredRun,
)
from relay_proto.spend import Spend, SpendTotal

QUERIES: list[type[RunCommand[Any]]] = [GetRun, ConfirmAttempt, ListHandoffs, FindOutput, PlanFork]


def answer_query(query: RunCommand[Any], workspace: str, state: Run | None) -> Model:
    """Answer one of `QUERIES` from the run's state."""
    run = require_run(state)
    match query:
        case ConfirmAttempt():
            return AttemptConfirmation(wanted=run.can_still_succeed(query) and not run.cancelling)
        case ListHandoffs():
            return HandoffList(written=values.visible_handoffs(run, query.step, query.after))
        case FindOutput():
            attempt = run.attempt(query)
            if attempt.status == "running":
                return OutputLocation(node=attempt.node)
            return OutputLocation(kept=attempt.report.output if attempt.report else None)
        case PlanFork():
            return plan_fork(run, query)
        case GetRun(at=int(at)) if at > run.version:
            raise NotFound(f"The run has {run.version} events, so there is no version {at}.")
    return run_view(run, workspace)


def requested_version(query: RunCommand[Any]) -> int | None:
    """Return the past version that a query asks about, or None for the run as it is now."""
    return query.at if isinstance(query, GetRun) else None


def run_view(run: Run, workspace: str) -> StoredRun:
    """Return the run's status, steps, spend and outputs."""
    spends = [spend for step in run.steps.values() for spend in step.spend]
    by_model: dict[str, list[Spend]] = {}
    for spend in spends:
        by_model.setdefault(spend.model, []).append(spend)
    ending = run.stop if run.ended else None
    facts = RunDetails(
        **vars(SpendTotal.of(spends)),
        **vars(step_tally(run)),
        run_id=run.started.run_id,
        workspace=workspace,
        flow=run.started.flow_name,
        flow_version=run.started.flow_version,
        status=run.status,
        version=run.version,
        cwd=run.started.options.cwd,
        provider=run.started.options.provider,
        providers=tuple(sorted(providers_of(run.flow.graph, run.started.options.provider))),
        billing=run.started.options.billing,
        env_names=run.env_names,
        forked_from=run.started.fork.parent if run.started.fork else None,
        reruns=run.kept_steps.reruns,
        trigger=next(reversed(run.started.triggers), None),
        started_at=run.started_at,
        ended_at=run.ended_at,
        duration=((run.ended_at or run.updated_at) - run.started_at).total_seconds(),
        steps={id: _step_view(run, id) for id in steps_in_order(run, "")},
        asks=tuple(OpenAsk(**dict(asked)) for asked in run.asking.values()),
        waits=tuple(OpenWait(**dict(wait)) for wait in run.listening.values()),
        worktrees=run.worktrees,
        models={model: SpendTotal.of(parts) for model, parts in by_model.items()},
        error=ending.error if ending else None,
        message=ending.message if ending else None,
        exit_code=ending.exit_code if ending else None,
    )
    return StoredRun(facts=facts, handoffs=run.scopes[""].handoffs, artifacts=run.artifacts)


def steps_in_order(run: Run, scope: str) -> Iterator[str]:
    """Yield a scope's step ids as defined, with each body right after its loop or map."""
    for name in run.flow.graph_at(scope).steps:
        yield scope + name
        for body in run.body_scopes(scope + name):
            yield from steps_in_order(run, body)


def step_tally(run: Run) -> StepCounts:
    """Count and name the steps that failed or were skipped."""
    order = list(steps_in_order(run, ""))
    failed = tuple(id for id in order if run.steps[id].status == "failed")
    skipped = tuple(id for id in order if run.steps[id].status == "skipped")
    return StepCounts(
        steps_failed=len(failed),
        steps_skipped=len(skipped),
        failed_steps=failed,
        skipped_steps=skipped,
    )


def blocked_by(run: Run, id: str) -> tuple[str, ...]:
    """Return the failed steps because of which this one was skipped."""
    upstream = run.upstream.get(id) if run.steps[id].status == "skipped" else None
    return tuple(sorted(upstream.failures)) if upstream else ()


def step_wait(run: Run, id: str) -> StepWait | None:
    """Return why a step waits, unless it waits for its predecessors, an answer or an event."""
    step = run.steps[id]
    if run.stop or step.status not in ("pending", "waiting") or not step.waiting_since:
        return None
    wait = partial(StepWait, since=step.waiting_since)
    if until := run.delayed.get(id):
        report = step.attempts[-1].report
        if report and report.error and report.error.code is FailureCode.RATE_LIMIT:
            first_line = report.error.message.partition("\n")[0]
            return wait(
                reason="rate_limit", message=f"a rate limit to end ({first_line})", until=until
            )
        return wait(reason="retry", message="its next attempt", until=until)
    if id in run.sleeping:
        return wait(reason="timer", message="its timer", until=step.deadline)
    if pool := run.queued.get(id):
        return wait(reason="spawner", message=f"a free slot on a spawner of pool {pool!r}")
    if id in run.ready:
        return wait(reason="parallelism", message=f"a slot (the run's parallelism is {run.slots})")
    if queue := run.session_queues.get(run.flow.conversation(id) or ""):
        return wait(reason="session", message=f"{queue[0]}, which has the same session")
    return None


def _step_view(run: Run, id: str) -> StepView:
    step = run.steps[id]
    spec = run.flow.step(id)
    provider = None
    if isinstance(spec, PromptStep):
        provider = spec.provider or run.started.options.provider
    elif isinstance(spec, AgentStep):
        provider = spec.cli
    return StepView(
        **vars(SpendTotal.of(step.spend)),
        kind=spec.kind,
        status=step.status,
        attempts=len(step.attempts),
        provider=provider,
        queued_for=run.queued.get(id),
        waiting=step_wait(run, id),
        blocked_by=blocked_by(run, id),
        route=step.ending.route if step.ending else None,
        error=step.ending.error if step.ending else None,
        kept_from=step.ending.kept_from if step.ending else None,
        history=tuple(map(_attempt_view, step.attempts)),
    )


def _attempt_view(attempt: Attempt) -> AttemptView:
    return AttemptView(
        **vars(SpendTotal.of(attempt.spend)),
        attempt=attempt.number,
        status=attempt.status,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        exit_code=attempt.report.exit_code if attempt.report else None,
        error=attempt.report.error if attempt.report else None,
    )
