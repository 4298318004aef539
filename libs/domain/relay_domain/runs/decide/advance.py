"""What a run does next, whatever brought it here. Recovery takes this path too."""

from datetime import datetime
from typing import assert_never

from relay_domain.runs import values
from relay_domain.runs.decide import asking, attempts, bodies, budgets, endings, listening
from relay_domain.runs.decide.winding_down import wind_down
from relay_domain.runs.state import Run
from relay_flows import ids
from relay_proto.runs.events import (
    RunEnded,
    RunPaused,
    RunStopping,
    RunUnpaused,
    StepEnded,
    StepForked,
    StepQueued,
)
from relay_proto.runs.failures import Failure, FailureCode, StepFailureError
from relay_proto.runs.flow import (
    AskStep,
    LoopStep,
    MapStep,
    ParallelStep,
    TerminalStep,
    WaitStep,
    WorkStep,
)
from relay_proto.runs.values import Claimant
from relay_proto.streams import Event


def advance(run: Run, now: datetime, claimant: Claimant | None = None) -> list[Event]:
    """A `claimant` wants one attempt, which is then spared the queue."""
    if run.ended:
        return []
    if run.stop:
        return wind_down(run, run.stop)
    if run.status == "paused" and run.instant:  # First, since what is due may be deferred.
        return [RunUnpaused()]
    due = _due(run, now, claimant)
    if run.status == "paused":
        return [RunUnpaused()] if due or not run.needs_the_outside else []
    if due or _is_busy(run):
        return due
    return [RunPaused() if run.needs_the_outside else _success(run)]


def is_behind(run: Run) -> bool:
    """Whether `advance` was cut short, with more to say that needs no time to pass."""
    idle = run.status == "running" and not _is_busy(run)
    return idle or bool(run.instant) or (bool(run.ready) and has_free_slot(run))


def has_free_slot(run: Run) -> bool:
    return len(run.queued) + len(run.running) < run.slots


def _is_busy(run: Run) -> bool:
    return bool(run.queued or run.running or run.delayed or run.sleeping)


def _due(run: Run, now: datetime, claimant: Claimant | None) -> list[Event]:
    if run.instant:
        return _pass_through(run, *next(iter(run.instant.items())), now)
    if run.deadlines and run.deadlines[0][0] <= now:
        return _pass_through(run, run.deadlines[0][1], True, now)
    if claimant and (id := _longest_queued(run, claimant.pool)):
        return attempts.start(run, id, claimant)
    if has_free_slot(run) and (id := _next_in_line(run, now)):
        return attempts.lost_too_often(run, id) or _offer(run, id, claimant)
    return []


def _success(run: Run) -> RunEnded:
    """A terminal that was overruled, or that a fork kept, has its say once the rest is done."""
    for id, state in run.steps.items() if run.epoch or run.started.fork else ():
        if state.status == "succeeded" and isinstance(step := run.flow.step(id), TerminalStep):
            return run.ending(RunStopping(status="succeeded", message=step.message, exit_code=0))
    return run.ending(RunStopping(status="succeeded"))


def _longest_queued(run: Run, pool: str) -> str | None:
    return next((id for id, its_pool in run.queued.items() if its_pool == pool), None)


def _offer(run: Run, id: str, claimant: Claimant | None) -> list[Event]:
    pool = run.work_step(id).pool or run.started.options.pool
    if claimant and claimant.pool == pool:
        return attempts.start(run, id, claimant)
    return budgets.before_attempt(run, id) or [StepQueued(step=id, pool=pool)]


def _next_in_line(run: Run, now: datetime) -> str | None:
    if run.delays and run.delays[0][0] <= now:
        return run.delays[0][1]
    return next(iter(run.ready), None)


def _pass_through(run: Run, node_id: str, runs: bool, now: datetime) -> list[Event]:
    node = run.flow.node(node_id)
    id = ids.scope_of(node_id) + node.name
    if node.is_fork:
        return [StepForked(step=id, taken=runs)]
    if not runs:
        return [StepEnded(step=id, status="skipped")]
    if kept := run.kept(id):
        return [kept]
    try:
        return _take(run, id, now)
    except StepFailureError as failed:
        return endings.fail(run, id, failed.failure)


def _take(run: Run, id: str, now: datetime) -> list[Event]:
    """A step that needs no spawner."""
    match step := run.flow.step(id):
        case ParallelStep():
            return _join(run, id, step)
        case LoopStep():
            return bodies.next_of_loop(run, id, step)
        case MapStep():
            return bodies.next_of_map(run, id, step)
        case AskStep() | WaitStep() if run.steps[id].deadline:
            return [asking.time_is_up(run, id, step)]
        case AskStep():
            return [asking.ask(run, id, step, now)]
        case WaitStep() if id in run.unchecked_events:
            return [values.succeeded_with(run, id, step, run.unchecked_events[id].data)]
        case WaitStep(event=str()):
            return [listening.listen(run, id, step, now)]
        case WaitStep():
            return [asking.wait(id, step, now)]
        case TerminalStep():
            return _terminate(id, step)
        case WorkStep():
            raise AssertionError(f"{id} needs a spawner")
    assert_never(step)


def _join(run: Run, id: str, step: ParallelStep) -> list[Event]:
    for branch in step.branches:
        if (ending := run.steps[ids.scope_of(id) + branch].ending) and ending.error:
            return endings.fail(run, id, ending.error)
    return [StepEnded(step=id, status="succeeded", continued=True, route=step.on_all_complete)]


def _terminate(id: str, step: TerminalStep) -> list[Event]:
    if step.exit_code == 0:
        return [
            StepEnded(step=id, status="succeeded"),
            RunStopping(status="succeeded", message=step.message, exit_code=0),
        ]
    message = step.message or f"It ended the run with exit code {step.exit_code}."
    error = Failure(code=FailureCode.TERMINAL, message=message, step=id)
    return [
        endings.halt(id, error),
        RunStopping(status="failed", error=error, message=step.message, exit_code=step.exit_code),
    ]
