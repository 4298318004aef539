"""Decides what a run does next, after any command. Recovery takes this same path.

Each call returns the events of one move, such as queueing a step or ending the run. The runtime
applies them and asks again, until there are none.
"""

from datetime import datetime
from typing import assert_never

from relay_domain.runs import values
from relay_domain.runs.decide import attempts, bodies, budgets, endings, waits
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
    """Return the events of the run's next move, or none if the run must wait.

    `claimant` is a spawner that asks for its next attempt, which then skips the work queue.
    """
    if run.ended:
        return []
    if run.stop:
        return _finish_stopping(run, run.stop)
    if run.status == "paused" and run.instant:  # Unpause first: the next move may be deferred.
        return [RunUnpaused()]
    due = _due_events(run, now, claimant)
    if run.status == "paused":
        return [RunUnpaused()] if due or not run.waits_for_input else []
    if due or _is_busy(run):
        return due
    return [RunPaused() if run.waits_for_input else _success_event(run)]


def has_pending_decisions(run: Run) -> bool:
    """Return whether `advance` was cut short, and has a move that needs no time to pass."""
    idle = run.status == "running" and not _is_busy(run)
    return idle or bool(run.instant) or (bool(run.ready) and has_free_slot(run))


def has_free_slot(run: Run) -> bool:
    """Return whether the run's parallelism allows one more attempt."""
    return len(run.queued) + len(run.running) < run.slots


def _is_busy(run: Run) -> bool:
    return bool(run.queued or run.running or run.delayed or run.sleeping)


def _due_events(run: Run, now: datetime, claimant: Claimant | None) -> list[Event]:
    if run.instant:
        node_id, runs = next(iter(run.instant.items()))
        return _decide_instant_node(run, node_id, runs, now)
    if run.deadlines and run.deadlines[0][0] <= now:
        return _decide_instant_node(run, run.deadlines[0][1], runs=True, now=now)
    if claimant and (id := _longest_queued(run, claimant.pool)):
        return attempts.start(run, id, claimant)
    if has_free_slot(run) and (id := _next_ready_step(run, now)):
        return attempts.fail_if_lost_too_often(run, id) or _start_or_queue(run, id, claimant)
    return []


def _success_event(run: Run) -> RunEnded:
    """Build the event that ends a successful run.

    After a resume or a fork, reuse the message of a terminal step that already ran.
    """
    if run.epoch or run.started.fork:
        for id, state in run.steps.items():
            step = run.flow.step(id)
            if state.status == "succeeded" and isinstance(step, TerminalStep):
                stop = RunStopping(status="succeeded", message=step.message, exit_code=0)
                return run.ended_event(stop)
    return run.ended_event(RunStopping(status="succeeded"))


def _longest_queued(run: Run, pool: str) -> str | None:
    return next((id for id, step_pool in run.queued.items() if step_pool == pool), None)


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
    """Decide a node that needs no spawner: fan out, skip it, copy its kept result, or run it."""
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
    """Return the next events of a step that the rules run themselves, by the step's kind."""
    step = run.flow.step(id)
    match step:
        case ParallelStep():
            return _end_parallel(run, id, step)
        case LoopStep():
            return bodies.advance_loop(run, id, step)
        case MapStep():
            return bodies.advance_map(run, id, step)
        case AskStep() | WaitStep() if run.steps[id].deadline:
            return [waits.end_at_deadline(run, id, step)]
        case AskStep():
            return [waits.ask(run, id, step, now)]
        case WaitStep() if id in run.unchecked_events:
            return [values.end_with_output(run, id, step, run.unchecked_events[id].data)]
        case WaitStep(event=str()):
            return [waits.start_listening(run, id, step, now)]
        case WaitStep():
            return [waits.start_timer(id, step, now)]
        case TerminalStep():
            return _run_terminal(id, step)
        case WorkStep():
            raise AssertionError(f"{id} needs a spawner")
    assert_never(step)


def _end_parallel(run: Run, id: str, step: ParallelStep) -> list[Event]:
    for branch in step.branches:
        ending = run.steps[ids.scope_of(id) + branch].ending
        if ending and ending.error:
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
    """End a stopping run and its unfinished steps, once its last attempt has ended."""
    if run.running:
        return []
    new_endings: dict[str, StepEnded] = {}
    _end_unfinished_steps(run, "", stop, new_endings)
    return [*new_endings.values(), run.ended_event(stop)]


def _end_unfinished_steps(
    run: Run, scope: str, stop: RunStopping, new_endings: dict[str, StepEnded]
) -> bool:
    """Add an ending for each unfinished step of a scope, after those of its branches or body.

    Return whether a failure halted the scope.
    """
    failed = False
    for node in run.flow.graph_at(scope).order:
        id = scope + node.name
        if not node.is_fork and not run.steps[id].ending:
            under_way = (body for body in run.body_scopes(id) if run.scopes[body].unended)
            halted = [_end_unfinished_steps(run, body, stop, new_endings) for body in under_way]
            if any(halted):
                new_endings[id] = StepEnded(step=id, status="failed", halts=True)
            elif ending := _ending_of_unfinished(run, id, stop, new_endings):
                new_endings[id] = ending
        ended = new_endings.get(id) or run.steps[id].ending
        failed |= bool(ended and ended.halts and ended.status == "failed")
    return failed


def _ending_of_unfinished(
    run: Run, id: str, stop: RunStopping, new_endings: dict[str, StepEnded]
) -> StepEnded | None:
    """Return the ending of an unfinished step, or None if it never began and stays pending."""
    step = run.steps[id]
    spec = run.flow.step(id)
    if isinstance(spec, ParallelStep) and step.status == "running":
        branches = (ids.scope_of(id) + name for name in spec.branches)
        statuses = {(new_endings.get(branch) or run.steps[branch]).status for branch in branches}
        if "failed" in statuses:
            return StepEnded(step=id, status="failed", halts=True)
        if stop.status == "succeeded" and statuses <= {"succeeded", "skipped"}:
            return StepEnded(step=id, status="succeeded")
    if step.attempts or step.status != "pending" or (run.cancelling and id in run.queued):
        return StepEnded(step=id, status="cancelled", halts=True)
    return StepEnded(step=id, status="skipped", halts=True) if stop.status == "succeeded" else None
