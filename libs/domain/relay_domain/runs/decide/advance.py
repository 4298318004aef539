"""What a run does next, whatever brought it here. Recovery takes this path too."""

from datetime import datetime
from typing import assert_never

from relay_domain.runs import values
from relay_domain.runs.decide import attempts, bodies, budgets, endings
from relay_domain.runs.decide import waits as asking
from relay_domain.runs.decide import waits as listening
from relay_domain.runs.state import Run
from relay_flows import ids
from relay_proto.runs.events import (
    RunEnded,
    RunPaused,
    RunStopping,
    RunUnpaused,
    StepEnded,
    StepFannedOut,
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
        return _finish_stopping(run, run.stop)
    if run.status == "paused" and run.instant:  # First, since what is due may be deferred.
        return [RunUnpaused()]
    due = _due_events(run, now, claimant)
    if run.status == "paused":
        return [RunUnpaused()] if due or not run.waits_for_input else []
    if due or _is_busy(run):
        return due
    return [RunPaused() if run.waits_for_input else _success_event(run)]


def has_pending_decisions(run: Run) -> bool:
    """Whether `advance` was cut short, with more to say that needs no time to pass."""
    idle = run.status == "running" and not _is_busy(run)
    return idle or bool(run.instant) or (bool(run.ready) and has_free_slot(run))


def has_free_slot(run: Run) -> bool:
    return len(run.queued) + len(run.running) < run.slots


def _is_busy(run: Run) -> bool:
    return bool(run.queued or run.running or run.delayed or run.sleeping)


def _due_events(run: Run, now: datetime, claimant: Claimant | None) -> list[Event]:
    if run.instant:
        return _decide_instant_node(run, *next(iter(run.instant.items())), now)
    if run.deadlines and run.deadlines[0][0] <= now:
        return _decide_instant_node(run, run.deadlines[0][1], True, now)
    if claimant and (id := _longest_queued(run, claimant.pool)):
        return attempts.start(run, id, claimant)
    if has_free_slot(run) and (id := _next_ready_step(run, now)):
        return attempts.fail_if_lost_too_often(run, id) or _start_or_queue(run, id, claimant)
    return []


def _success_event(run: Run) -> RunEnded:
    """A terminal that was overruled, or that a fork kept, has its say once the rest is done."""
    for id, state in run.steps.items() if run.epoch or run.started.fork else ():
        if state.status == "succeeded" and isinstance(step := run.flow.step(id), TerminalStep):
            return run.ending(RunStopping(status="succeeded", message=step.message, exit_code=0))
    return run.ending(RunStopping(status="succeeded"))


def _longest_queued(run: Run, pool: str) -> str | None:
    return next((id for id, its_pool in run.queued.items() if its_pool == pool), None)


def _start_or_queue(run: Run, id: str, claimant: Claimant | None) -> list[Event]:
    pool = run.work_step(id).pool or run.started.options.pool
    if claimant and claimant.pool == pool:
        return attempts.start(run, id, claimant)
    return budgets.before_attempt(run, id) or [StepQueued(step=id, pool=pool)]


def _next_ready_step(run: Run, now: datetime) -> str | None:
    if run.delays and run.delays[0][0] <= now:
        return run.delays[0][1]
    return next(iter(run.ready), None)


def _decide_instant_node(run: Run, node_id: str, runs: bool, now: datetime) -> list[Event]:
    node = run.flow.node(node_id)
    id = ids.scope_of(node_id) + node.name
    if node.is_fork:
        return [StepFannedOut(step=id, taken=runs)]
    if not runs:
        return [StepEnded(step=id, status="skipped")]
    if kept := run.kept(id):
        return [kept]
    try:
        return _run_without_spawner(run, id, now)
    except StepFailureError as failed:
        return endings.fail_step(run, id, failed.failure)


def _run_without_spawner(run: Run, id: str, now: datetime) -> list[Event]:
    """A step that needs no spawner."""
    match step := run.flow.step(id):
        case ParallelStep():
            return _end_parallel(run, id, step)
        case LoopStep():
            return bodies.advance_loop(run, id, step)
        case MapStep():
            return bodies.advance_map(run, id, step)
        case AskStep() | WaitStep() if run.steps[id].deadline:
            return [asking.end_at_deadline(run, id, step)]
        case AskStep():
            return [asking.ask(run, id, step, now)]
        case WaitStep() if id in run.unchecked_events:
            return [values.end_with_output(run, id, step, run.unchecked_events[id].data)]
        case WaitStep(event=str()):
            return [listening.start_listening(run, id, step, now)]
        case WaitStep():
            return [asking.start_timer(id, step, now)]
        case TerminalStep():
            return _run_terminal(id, step)
        case WorkStep():
            raise AssertionError(f"{id} needs a spawner")
    assert_never(step)


def _end_parallel(run: Run, id: str, step: ParallelStep) -> list[Event]:
    for branch in step.branches:
        if (ending := run.steps[ids.scope_of(id) + branch].ending) and ending.error:
            return endings.fail_step(run, id, ending.error)
    return [StepEnded(step=id, status="succeeded", continued=True, route=step.on_all_complete)]


def _run_terminal(id: str, step: TerminalStep) -> list[Event]:
    if step.exit_code == 0:
        return [
            StepEnded(step=id, status="succeeded"),
            RunStopping(status="succeeded", message=step.message, exit_code=0),
        ]
    message = step.message or f"It ended the run with exit code {step.exit_code}."
    error = Failure(code=FailureCode.TERMINAL, message=message, step=id)
    return [
        endings.halting_failure(id, error),
        RunStopping(status="failed", error=error, message=step.message, exit_code=step.exit_code),
    ]


def _finish_stopping(run: Run, stop: RunStopping) -> list[Event]:
    if run.running:
        return []
    cut: dict[str, StepEnded] = {}
    _end_unfinished_steps(run, "", stop, cut)
    return [*cut.values(), run.ending(stop)]


def _end_unfinished_steps(
    run: Run, scope: str, stop: RunStopping, cut: dict[str, StepEnded]
) -> bool:
    """Ends its unfinished steps, each after its branches or body. True if a failure halted it."""
    failed = False
    for node in run.flow.graph_at(scope).order:
        id = scope + node.name
        if not node.is_fork and not run.steps[id].ending:
            under_way = (body for body in run.body_scopes(id) if run.scopes[body].unended)
            if [body for body in under_way if _end_unfinished_steps(run, body, stop, cut)]:
                cut[id] = StepEnded(step=id, status="failed", halts=True)
            elif ending := _ending_of_unfinished(run, id, stop, cut):
                cut[id] = ending
        ended = cut.get(id) or run.steps[id].ending
        failed |= bool(ended and ended.halts and ended.status == "failed")
    return failed


def _ending_of_unfinished(
    run: Run, id: str, stop: RunStopping, cut: dict[str, StepEnded]
) -> StepEnded | None:
    """The ending of a step that the run's end finds unfinished. One never begun stays pending."""
    step, spec = run.steps[id], run.flow.step(id)
    if isinstance(spec, ParallelStep) and step.status == "running":
        branches = (ids.scope_of(id) + name for name in spec.branches)
        statuses = {(cut.get(branch) or run.steps[branch]).status for branch in branches}
        if "failed" in statuses:
            return StepEnded(step=id, status="failed", halts=True)
        if stop.status == "succeeded" and statuses <= {"succeeded", "skipped"}:
            return StepEnded(step=id, status="succeeded")
    if step.attempts or step.status != "pending" or (run.cancelling and id in run.queued):
        return StepEnded(step=id, status="cancelled", halts=True)
    return StepEnded(step=id, status="skipped", halts=True) if stop.status == "succeeded" else None
