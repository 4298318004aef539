"""The end of a run that is stopping, once its last attempt has ended."""

from relay_domain.runs.state import Run
from relay_flows import ids
from relay_proto.runs.events import RunStopping, StepEnded
from relay_proto.runs.flow import ParallelStep
from relay_proto.streams import Event


def wind_down(run: Run, stop: RunStopping) -> list[Event]:
    if run.running:
        return []
    cut: dict[str, StepEnded] = {}
    _cut_scope(run, "", stop, cut)
    return [*cut.values(), run.ending(stop)]


def _cut_scope(run: Run, scope: str, stop: RunStopping, cut: dict[str, StepEnded]) -> bool:
    """Ends its unfinished steps, each after its branches or body. True if a failure halted it."""
    failed = False
    for node in run.flow.graph_at(scope).order:
        id = scope + node.name
        if not node.is_fork and not run.steps[id].ending:
            under_way = (body for body in run.body_scopes(id) if run.scopes[body].unended)
            if [body for body in under_way if _cut_scope(run, body, stop, cut)]:
                cut[id] = StepEnded(step=id, status="failed", halts=True)
            elif ending := _cut_short(run, id, stop, cut):
                cut[id] = ending
        ended = cut.get(id) or run.steps[id].ending
        failed |= bool(ended and ended.halts and ended.status == "failed")
    return failed


def _cut_short(run: Run, id: str, stop: RunStopping, cut: dict[str, StepEnded]) -> StepEnded | None:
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
