"""What a run does next, whatever brought it here. Recovery takes this path too."""

from datetime import datetime

from relay_flows.graph import Node
from relay_flows.run import attempts, budgets, endings
from relay_flows.run.state import Run
from relay_proto.failures import Failure, FailureCode
from relay_proto.flow import ParallelStep, TerminalStep
from relay_proto.messages import Event
from relay_proto.runs.events import RunEnded, RunStopping, StepEnded, StepForked, StepQueued
from relay_proto.runs.terms import Claimant


def advance(run: Run, now: datetime, claimant: Claimant | None = None) -> list[Event]:
    """A `claimant` wants one attempt, which is then spared the queue."""
    if run.ended:
        return []
    if run.stop:
        return _wind_down(run, run.stop)
    if run.instant:
        id, runs = next(iter(run.instant.items()))
        return _pass_through(run, run.flow.graph.nodes[id], runs)
    if claimant and (name := _longest_queued(run, claimant.pool)):
        return attempts.start(run, name, claimant)
    if has_free_slot(run) and (name := _next_in_line(run, now)):
        return attempts.lost_too_often(run, name) or _offer(run, name, claimant)
    if run.queued or run.running or run.delayed:
        return []
    return [_success(run)]


def _success(run: Run) -> RunEnded:
    """A terminal step whose success was overruled has its say once a resume has done the rest."""
    for name, step in run.flow.spec.steps.items():
        if isinstance(step, TerminalStep) and run.steps[name].status == "succeeded":
            return RunEnded(status="succeeded", message=step.message, exit_code=0)
    return RunEnded(status="succeeded")


def has_free_slot(run: Run) -> bool:
    slots = run.started.options.parallelism or run.flow.spec.parallelism
    return len(run.queued) + len(run.running) < slots


def _longest_queued(run: Run, pool: str) -> str | None:
    return next((name for name, its_pool in run.queued.items() if its_pool == pool), None)


def _offer(run: Run, name: str, claimant: Claimant | None) -> list[Event]:
    pool = run.work_step(name).pool or run.started.options.pool
    if claimant and claimant.pool == pool:
        return attempts.start(run, name, claimant)
    return budgets.before_attempt(run, name) or [StepQueued(step=name, pool=pool)]


def _next_in_line(run: Run, now: datetime) -> str | None:
    due = (name for name, until in run.delayed.items() if until <= now)
    return next(due, None) or next(iter(run.ready), None)


def _pass_through(run: Run, node: Node, runs: bool) -> list[Event]:
    if node.is_fork:
        return [StepForked(step=node.name, taken=runs)]
    if not runs:
        return [StepEnded(step=node.name, status="skipped")]
    if isinstance(node.step, ParallelStep):
        return _join(run, node.name, node.step)
    assert isinstance(node.step, TerminalStep)
    return _terminate(node.name, node.step)


def _join(run: Run, name: str, step: ParallelStep) -> list[Event]:
    for branch in step.branches:
        if (ending := run.steps[branch].ending) and ending.error:
            return endings.fail(run, name, ending.error)
    return [StepEnded(step=name, status="succeeded", continued=True, route=step.on_all_complete)]


def _terminate(name: str, step: TerminalStep) -> list[Event]:
    if step.exit_code == 0:
        return [
            StepEnded(step=name, status="succeeded"),
            RunStopping(status="succeeded", message=step.message, exit_code=0),
        ]
    message = step.message or f"It ended the run with exit code {step.exit_code}."
    error = Failure(code=FailureCode.TERMINAL, message=message, step=name)
    return [
        endings.halt(name, error),
        RunStopping(status="failed", error=error, message=step.message, exit_code=step.exit_code),
    ]


def _wind_down(run: Run, stop: RunStopping) -> list[Event]:
    if run.running:
        return []
    cut: dict[str, StepEnded] = {}
    for node in run.flow.graph.order:  # A join comes after its branches.
        unfinished = not node.is_fork and not run.steps[node.name].ending
        if unfinished and (ending := _cut_short(run, node.name, stop, cut)):
            cut[node.name] = ending
    return [*cut.values(), RunEnded(**dict(stop))]


def _cut_short(
    run: Run, name: str, stop: RunStopping, cut: dict[str, StepEnded]
) -> StepEnded | None:
    """The ending of a step that the run's end finds unfinished. One never begun stays pending."""
    step, spec = run.steps[name], run.flow.spec.steps[name]
    if isinstance(spec, ParallelStep) and step.status == "running":
        statuses = {(cut.get(branch) or run.steps[branch]).status for branch in spec.branches}
        if "failed" in statuses:
            return StepEnded(step=name, status="failed", halts=True)
        if stop.status == "succeeded" and statuses <= {"succeeded", "skipped"}:
            return StepEnded(step=name, status="succeeded")
    if step.attempts or step.status == "running" or (run.cancelling and name in run.queued):
        return StepEnded(step=name, status="cancelled", halts=True)
    return (
        StepEnded(step=name, status="skipped", halts=True) if stop.status == "succeeded" else None
    )
