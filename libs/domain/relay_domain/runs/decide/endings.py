"""Builds the events for a step that has failed, according to the `on_fail` that applies."""

from relay_domain.runs import blocking, values
from relay_domain.runs.state import Run
from relay_flows import ids
from relay_proto.runs.events import RunStopping, StepEnded
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.flow import ABORT, CONTINUE, FallibleStep
from relay_proto.streams import Event

# The other items would fail in the same way, so a map or a loop does not catch these.
_STOPS_EVERY_BODY = (FailureCode.BUDGET, FailureCode.AUTHENTICATION)


def fail_step(run: Run, id: str, error: Failure, partial: StepEnded | None = None) -> list[Event]:
    """End a step that has no retries left, and abort the run if nothing catches the failure.

    `partial` carries an output that the step still hands on.
    """
    error = attribute_to_step(id, error)
    if failure_aborts(run, id, error.code):
        return abort_run(run, id, error)
    on_fail = _on_fail(run, id)
    ending = StepEnded(
        step=id,
        status="failed",
        error=error,
        continued=on_fail == CONTINUE,
        route=None if on_fail in (CONTINUE, ABORT) else on_fail,
        fails_body=not _is_caught_in_its_scope(run, id),
        handoff=partial.handoff if partial else None,
        artifact=partial.artifact if partial else None,
        absent=values.handoffs_absent_after(run, id),
    )
    return [ending]


def failure_aborts(run: Run, id: str, code: FailureCode) -> bool:
    """Return whether no `on_fail` catches this failure: not the step's, nor one around it."""
    if _is_caught_in_its_scope(run, id):
        return False
    if code in _STOPS_EVERY_BODY:
        return True
    owners = (ids.owner_of(scope)[0] for scope in ids.enclosing_scopes(ids.scope_of(id)) if scope)
    return not any(_is_caught_in_its_scope(run, owner) for owner in owners)


def _is_caught_in_its_scope(run: Run, id: str) -> bool:
    return _on_fail(run, id) != ABORT or bool(blocking.catching_parallels(run, id))


def _on_fail(run: Run, id: str) -> str:
    step = run.flow.step(id)
    assert isinstance(step, FallibleStep)
    return step.on_fail


def abort_run(run: Run, id: str, error: Failure) -> list[Event]:
    """Fail a step and stop the run, whatever any `on_fail` says."""
    return [halting_failure(id, error), *stop_run(run, attribute_to_step(id, error))]


def halting_failure(id: str, error: Failure) -> StepEnded:
    """Return an ending that releases no successors, so that a resume runs the step again."""
    return StepEnded(step=id, status="failed", error=attribute_to_step(id, error), halts=True)


def stop_run(run: Run, error: Failure) -> list[Event]:
    """Stop the run as failed. The first failure stands.

    A failure overrules the success of a terminal step, but not a cancel.
    """
    if run.stop and run.stop.status != "succeeded":
        return []
    return [RunStopping(status="failed", error=error)]


def attribute_to_step(id: str, error: Failure) -> Failure:
    """Return the error with this step as its source, unless it names a step already."""
    return error if error.step else error.model_copy(update={"step": id})
