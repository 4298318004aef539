"""Starting, cancelling and resuming a run."""

from collections.abc import Iterable, Iterator

from relay_flows.compiled import CompiledFlow, check_flow, read_flow
from relay_flows.run import endings
from relay_flows.run.state import Run
from relay_flows.schemas import value_faults
from relay_flows.typed import refused_input
from relay_proto import jsontext
from relay_proto.errors import Fault, NoProvider
from relay_proto.failures import Failure, FailureCode
from relay_proto.flow import FlowSpec, ParallelStep, PromptStep
from relay_proto.messages import Event
from relay_proto.runs.commands import ResumeRun, StartRun
from relay_proto.runs.events import RunResumed, RunStarted, RunStopping


def start(command: StartRun) -> list[Event]:
    flow = read_flow(command.flow.data)
    check_flow(flow)
    _check_input(flow, command.input.data)
    providers_of(flow.spec, command.options.provider)
    started = RunStarted(
        flow_name=flow.spec.name,
        flow_version=flow.spec.version,
        step_count=len(flow.spec.steps),
        **dict(command),
    )
    return [started]


def providers_of(flow: FlowSpec, selected: str | None) -> set[str]:
    """The providers that a run would use. Nothing falls back to one that was not chosen."""
    providers = set()
    for name, step in flow.steps.items():
        if isinstance(step, PromptStep):
            if not (provider := step.provider or selected):
                raise NoProvider(
                    f"The step {name!r} needs a provider. Pass --provider claude, or write "
                    '{"provider": "claude"} to settings.json in the flow\'s folder or in ~/.relay.'
                )
            providers.add(provider)
    return providers


def _check_input(flow: CompiledFlow, data: bytes) -> None:
    try:
        value = jsontext.parse(data.decode())
    except ValueError as error:
        raise refused_input([Fault(path="input", message=f"Not JSON: {error}.")]) from None
    if flow.spec.input and (faults := value_faults(value, flow.spec.input, "input")):
        raise refused_input(faults)


def cancel(run: Run) -> list[Event]:
    if run.ended or run.cancelling:
        return []
    error = Failure(code=FailureCode.CANCELLED, message="The run was cancelled.")
    return [RunStopping(status="cancelled", error=error)]


def resume(run: Run, command: ResumeRun) -> list[Event]:
    if run.status not in ("failed", "cancelled"):
        return []
    failed = [branch for join in _aborting_joins(run) for branch in _failed_branches(run, join)]
    return [
        RunResumed(
            reopened=tuple(dict.fromkeys([*failed, *_skipped_after(run, failed)])),
            env_source=command.env_source,
            max_budget_usd=command.max_budget_usd,
        )
    ]


def _aborting_joins(run: Run) -> Iterator[str]:
    """The parallel steps whose failure would stop the run again. Any other takes its `on_fail`."""
    for name, step in run.flow.spec.steps.items():
        ending = run.steps[name].ending
        halted = ending is not None and ending.halts
        if halted and isinstance(step, ParallelStep) and endings.failure_aborts(run, name, step):
            yield name


def _skipped_after(run: Run, names: Iterable[str]) -> Iterator[str]:
    """The skips that spread from these steps, which their next results must decide afresh."""
    spread = set(names)
    for node in run.flow.graph.order:
        skipped = run.forks.get(node.name) is False or run.steps[node.name].status == "skipped"
        if skipped and not spread.isdisjoint(node.predecessors):
            spread.add(node.id)
            yield node.name


def _failed_branches(run: Run, name: str) -> Iterator[str]:
    """A join can succeed only if these run again. One that chose a route keeps its choice."""
    step = run.flow.spec.steps[name]
    if isinstance(step, ParallelStep) and run.steps[name].status == "failed":
        for branch in step.branches:
            ending = run.steps[branch].ending
            if ending and ending.status == "failed" and not ending.route:
                yield branch
                yield from _failed_branches(run, branch)
