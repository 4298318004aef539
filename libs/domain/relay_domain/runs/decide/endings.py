"""How a step ends, and what its `on_fail` makes of a failure."""

from relay_domain.runs import blocking, values
from relay_domain.runs.state import Run
from relay_flows import ids
from relay_proto.runs.events import RunStopping, StepEnded
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.flow import ABORT, CONTINUE, FallibleStep
from relay_proto.streams import Event

# The other items would fail in the same way, so a map or a loop does not catch these.
_STOPS_EVERY_BODY = (FailureCode.BUDGET, FailureCode.AUTHENTICATION)


def fail_step(run: Run, name: str, error: Failure, partial: StepEnded | None = None) -> list[Event]:
    """End a step that has failed for good. `partial` has the output that it still hands on."""
    error = attribute_to_step(name, error)
    if failure_aborts(run, name, error.code):
        return abort_run(run, name, error)
    way = _on_fail(run, name)
    ending = StepEnded(
        step=name,
        status="failed",
        error=error,
        continued=way == CONTINUE,
        route=None if way in (CONTINUE, ABORT) else way,
        fails_body=not _is_caught_in_its_scope(run, name),
        handoff=partial.handoff if partial else None,
        artifact=partial.artifact if partial else None,
        absent=values.handoffs_absent_after(run, name),
    )
    return [ending]


def failure_aborts(run: Run, name: str, code: FailureCode) -> bool:
    """Whether no `on_fail` catches such a failure: not the step's, nor that of one around it."""
    if _is_caught_in_its_scope(run, name):
        return False
    if code in _STOPS_EVERY_BODY:
        return True
    holders = (
        ids.owner_of(scope)[0] for scope in ids.enclosing_scopes(ids.scope_of(name)) if scope
    )
    return not any(_is_caught_in_its_scope(run, holder) for holder in holders)


def _is_caught_in_its_scope(run: Run, name: str) -> bool:
    return _on_fail(run, name) != ABORT or bool(blocking.catching_parallels(run, name))


def _on_fail(run: Run, name: str) -> str:
    step = run.flow.step(name)
    assert isinstance(step, FallibleStep)
    return step.on_fail


def abort_run(run: Run, name: str, error: Failure) -> list[Event]:
    return [halting_failure(name, error), *stop_run(run, attribute_to_step(name, error))]


def halting_failure(name: str, error: Failure) -> StepEnded:
    return StepEnded(step=name, status="failed", error=attribute_to_step(name, error), halts=True)


def stop_run(run: Run, error: Failure) -> list[Event]:
    """The first failure is the run's. It overrules a terminal step's success, but not a cancel."""
    if run.stop and run.stop.status != "succeeded":
        return []
    return [RunStopping(status="failed", error=error)]


def attribute_to_step(name: str, error: Failure) -> Failure:
    return error if error.step else error.model_copy(update={"step": name})
