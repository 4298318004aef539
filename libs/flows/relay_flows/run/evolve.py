"""How each event changes a run."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from relay_flows.graph import artifact_of, fork_id, handoff_of
from relay_flows.run import edges
from relay_flows.run.state import Attempt, Run, StepState
from relay_proto.failures import FailureCode
from relay_proto.messages import Event
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptStarted,
    RunEnded,
    RunResumed,
    RunStarted,
    RunStopping,
    StepDelayed,
    StepEnded,
    StepForked,
    StepQueued,
)
from relay_proto.runs.terms import StepStatus


def evolve(run: Run | None, event: Event, at: datetime) -> Run:
    if isinstance(event, RunStarted):
        run = _started(event, at)
    assert run is not None, "a run's first event is RunStarted"
    run.version += 1
    run.updated_at = at
    if change := _CHANGES.get(type(event)):
        change(run, event)
    return run


def _started(event: RunStarted, at: datetime) -> Run:
    run = Run(event, started_at=at, updated_at=at, env_source=event.env_source)
    run.budget_usd = event.options.max_budget_usd or run.flow.spec.max_budget_usd
    run.steps = {name: StepState() for name in run.flow.spec.steps}
    edges.recount(run)
    return run


def _stopping(run: Run, event: RunStopping) -> None:
    run.stop = event


def _ended(run: Run, event: RunEnded) -> None:
    run.stop = RunStopping(**dict(event))
    run.status, run.ended_at = event.status, run.updated_at
    run.queued.clear()


def _resumed(run: Run, event: RunResumed) -> None:
    run.stop, run.status, run.ended_at = None, "running", None
    run.epoch += 1
    run.env_source = event.env_source
    run.budget_usd = event.max_budget_usd or run.budget_usd
    reopened = set(event.reopened)
    run.forks = {name: taken for name, taken in run.forks.items() if taken or name not in reopened}
    for name, step in run.steps.items():
        if step.ending and (step.ending.halts or name in reopened):
            status: StepStatus = "running" if run.forks.get(name) else "pending"
            run.steps[name] = StepState(status, step.attempts)
    edges.recount(run)


def _queued(run: Run, event: StepQueued) -> None:
    _withdraw(run, event.step)
    run.queued[event.step] = event.pool
    run.steps[event.step].status = "pending"


def _delayed(run: Run, event: StepDelayed) -> None:
    _withdraw(run, event.step)
    run.delayed[event.step] = event.until
    run.steps[event.step].status = "waiting"


def _forked(run: Run, event: StepForked) -> None:
    del run.instant[fork_id(event.step)]
    run.forks[event.step] = event.taken
    if event.taken:
        run.steps[event.step].status = "running"
    edges.release_fork(run, event.step, event.taken)


def _step_ended(run: Run, event: StepEnded) -> None:
    _withdraw(run, event.step)
    step = run.steps[event.step]
    step.status, step.ending = event.status, event
    spec = run.flow.spec.steps[event.step]
    if event.handoff and (handoff := handoff_of(spec)):
        run.handoffs[handoff] = event.handoff
    if event.artifact and (artifact := artifact_of(spec)):
        run.artifacts[artifact] = event.artifact
    edges.release_step(run, event)


def _attempt_started(run: Run, event: AttemptStarted) -> None:
    _withdraw(run, event.step)
    run.running[event.step] = event.holder
    step = run.steps[event.step]
    step.status = "running"
    step.attempts.append(Attempt(event.attempt, event.node, event.holder, run.updated_at))


def _attempt_lost(run: Run, event: AttemptLost) -> None:
    step = run.steps[event.step]
    attempt = step.attempts[event.attempt - 1]
    attempt.status, attempt.ended_at, attempt.spend = "lost", run.updated_at, event.spend
    step.losses += 1
    _ready_again(run, event.step)


def _attempt_ended(run: Run, event: AttemptEnded) -> None:
    step = run.steps[event.step]
    attempt = step.attempts[event.attempt - 1]
    was_running = attempt.status == "running"
    attempt.status, attempt.report, attempt.spend = event.status, event, event.spend
    attempt.ended_at = attempt.ended_at or run.updated_at
    run.spent_usd += sum(spend.cost_usd or 0 for spend in event.spend)
    if not was_running:
        return
    if event.error and event.error.code is FailureCode.RATE_LIMIT:
        step.rate_limited_since = step.rate_limited_since or run.updated_at
    elif event.status == "failed":
        step.failures += 1
        step.rate_limited_since = None
    elif event.status == "lost":
        step.losses += 1
    _ready_again(run, event.step)


def _ready_again(run: Run, name: str) -> None:
    """It goes first in line, unless the next event ends or delays it."""
    del run.running[name]
    run.steps[name].status = "pending"
    run.ready[name] = None
    run.ready.move_to_end(name, last=False)


def _withdraw(run: Run, name: str) -> None:
    for waiting in (run.unsettled, run.instant, run.ready, run.queued, run.delayed):
        waiting.pop(name, None)


_CHANGES: dict[type[Event], Callable[[Run, Any], None]] = {
    RunStopping: _stopping,
    RunEnded: _ended,
    RunResumed: _resumed,
    StepQueued: _queued,
    StepDelayed: _delayed,
    StepForked: _forked,
    StepEnded: _step_ended,
    AttemptStarted: _attempt_started,
    AttemptLost: _attempt_lost,
    AttemptEnded: _attempt_ended,
}
