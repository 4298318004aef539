"""The rules for starting, cancelling and resuming a run."""

from collections.abc import Iterable, Iterator

from relay_domain.runs.decide import endings
from relay_domain.runs.state import Run, StepState
from relay_flows import ids
from relay_flows.compiled import CompiledFlow, check_flow, providers_of, read_flow
from relay_flows.schemas.json_schema import value_faults
from relay_flows.schemas.validators import validated_input, validators_of
from relay_flows.schemas.value_type import ValueType, invalid_input_error
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.faults import Fault
from relay_proto.runs.commands import ResumeRun, StartRun
from relay_proto.runs.events import RunResumed, RunStarted, RunStopping
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.flow import ParallelStep
from relay_proto.runs.values import ValidatorsRef
from relay_proto.streams import Event


def start(command: StartRun) -> list[Event]:
    """Check the flow, the input and the providers, and start the run."""
    flow = read_flow(command.flow.data)
    check_flow(flow)
    validators = None
    if not command.input_validated:
        validators = validators_of(
            flow.spec, None, command.run_id, command.bundle, command.options, command.env_source
        )
    run_input = _checked_input(flow, command.input, validators)
    providers_of(flow.graph, command.options.provider, in_a_fork=command.fork is not None)
    started = RunStarted(
        flow_name=flow.spec.name,
        flow_version=flow.spec.version,
        step_count=len(flow.spec.steps),
        **dict(command) | {"input": run_input},
    )
    return [started]


def _checked_input(flow: CompiledFlow, given: Content, validators: ValidatorsRef | None) -> Content:
    """Validate the input, and return it with its defaults filled in.

    Neither a caller over HTTP nor a fork's parent has filled in those defaults.
    """
    try:
        value = jsontext.parse(given.data.decode())
    except ValueError as error:
        raise invalid_input_error([Fault(path="input", message=f"Not JSON: {error}.")]) from None
    validated = validated_input(flow.spec, validators, given)
    if validated is not given:
        given = validated
        value = validated.value
    if not flow.spec.input:
        return given
    filled = ValueType(flow.spec.input).with_defaults(value)
    if faults := value_faults(filled, flow.spec.input, "input"):
        raise invalid_input_error(faults)
    return given if filled == value else Content.of(jsontext.dump(filled).encode())


def cancel(run: Run, reason: str | None) -> list[Event]:
    """Begin to stop the run, unless it has ended or is being cancelled already."""
    if run.ended or run.cancelling:
        return []
    message = f"The run was cancelled. {reason}" if reason else "The run was cancelled."
    error = Failure(code=FailureCode.CANCELLED, message=message)
    return [RunStopping(status="cancelled", error=error)]


def resume(run: Run, command: ResumeRun) -> list[Event]:
    """Restart a failed or cancelled run from its checkpoints. Any other run is left as it is."""
    if run.status not in ("failed", "cancelled"):
        return []
    resumed = RunResumed(
        reopened=steps_to_reopen(run),
        retried=tuple(id for id, step in run.steps.items() if _failed_and_halted(step)),
        env_source=command.env_source,
        env_names=command.env_names,
        depth=command.depth,
        max_budget_usd=command.max_budget_usd,
    )
    return [resumed]


def _failed_and_halted(step: StepState) -> bool:
    return step.ending is not None and step.ending.halts and step.status == "failed"


def steps_to_reopen(run: Run) -> tuple[str, ...]:
    """Return the ended steps that a resume must run again for the run to get any further."""
    reopened = []
    for join in _aborting_joins(run):
        failed = list(_failed_branches(run, join))
        reopened += [*failed, *_skipped_after(run, ids.scope_of(join), failed)]
    # A map or a loop that runs again would fail at once if its failed bodies stayed failed.
    with_error = [id for id in run.expansions if (ending := run.steps[id].ending) and ending.error]
    retried = [id for id in with_error if id in reopened or _failed_and_halted(run.steps[id])]
    for id in retried:
        reopened += _steps_to_reopen_in_bodies(run, id)
    return tuple(dict.fromkeys(reopened))


def _steps_to_reopen_in_bodies(run: Run, id: str) -> Iterator[str]:
    """Yield the steps that failed an item or an iteration of this step, and those skipped there."""
    was_skipped = run.steps[id].status == "skipped"
    for scope in run.body_scopes(id):
        if not (run.scopes[scope].failed_by or was_skipped):
            continue
        for step in (scope + name for name in run.flow.graph_at(scope).steps):
            ending = run.steps[step].ending
            if ending and (ending.fails_body or ending.status == "skipped"):
                for again in (step, *_failed_branches(run, step)):
                    yield again
                    yield from _steps_to_reopen_in_bodies(run, again)


def _aborting_joins(run: Run) -> Iterator[str]:
    """Yield the failed parallel steps that would stop the run again. Others use `on_fail`."""
    for id in run.fanned_out:
        ending = run.steps[id].ending
        if ending and ending.halts:
            code = ending.error.code if ending.error else FailureCode.STEP_FAILED
            if endings.failure_aborts(run, id, code):
                yield id


def _skipped_after(run: Run, scope: str, failed: Iterable[str]) -> Iterator[str]:
    """Yield the steps that were skipped after these failed steps, and must be decided afresh."""
    spread = set(map(ids.name_of, failed))
    for node in run.flow.graph_at(scope).order:
        id = scope + node.name
        skipped = run.fanned_out.get(id) is False or run.steps[id].status == "skipped"
        if skipped and not spread.isdisjoint(node.predecessors):
            spread.add(node.id)
            yield id


def _failed_branches(run: Run, id: str) -> Iterator[str]:
    """Yield the branches that must run again for a parallel step to succeed.

    A branch whose failure was routed keeps that route.
    """
    step = run.flow.step(id)
    if isinstance(step, ParallelStep) and run.steps[id].status == "failed":
        for branch in (ids.scope_of(id) + name for name in step.branches):
            ending = run.steps[branch].ending
            if ending and ending.status == "failed" and not ending.route:
                yield branch
                yield from _failed_branches(run, branch)
