"""How a step ends, and what its `on_fail` makes of a failure."""

from relay_flows import ids
from relay_flows.run.state import Run
from relay_proto.failures import Failure
from relay_proto.flow import ABORT, CONTINUE, FallibleStep, ParallelStep
from relay_proto.messages import Event
from relay_proto.runs.events import RunStopping, StepEnded


def fail(run: Run, name: str, error: Failure) -> list[Event]:
    """The step has failed for good."""
    step = run.flow.step(name)
    assert isinstance(step, FallibleStep)
    error = blame(name, error)
    if step.on_fail == CONTINUE:
        return [StepEnded(step=name, status="failed", error=error, continued=True)]
    if step.on_fail != ABORT:
        return [StepEnded(step=name, status="failed", error=error, route=step.on_fail)]
    if _is_caught(run, name):
        return [StepEnded(step=name, status="failed", error=error)]
    return abort(run, name, error)


def failure_aborts(run: Run, name: str, step: FallibleStep) -> bool:
    return step.on_fail == ABORT and not _is_caught(run, name)


def _is_caught(run: Run, name: str) -> bool:
    """Whether a parallel step that it is a branch of handles its failure. A skipped one cannot."""
    scope = ids.scope_of(name)
    return any(
        isinstance(join.step, ParallelStep)
        and run.forks.get(scope + join.name)
        and not failure_aborts(run, scope + join.name, join.step)
        for join in run.flow.node(name).branch_of
    )


def abort(run: Run, name: str, error: Failure) -> list[Event]:
    return [halt(name, error), *stop(run, blame(name, error))]


def halt(name: str, error: Failure) -> StepEnded:
    return StepEnded(step=name, status="failed", error=blame(name, error), halts=True)


def stop(run: Run, error: Failure) -> list[Event]:
    """The first failure is the run's. It overrules a terminal step's success, but not a cancel."""
    if run.stop and run.stop.status != "succeeded":
        return []
    return [RunStopping(status="failed", error=error)]


def blame(name: str, error: Failure) -> Failure:
    return error if error.step else error.model_copy(update={"step": name})
