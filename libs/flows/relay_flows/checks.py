"""The faults that show only when a flow's steps are seen together."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError
from itertools import combinations, groupby
from pathlib import PurePosixPath

from relay_flows.exclusion import Exclusion
from relay_flows.graph import Graph, artifact_of, handoff_of, routes
from relay_flows.references import INPUT, RESERVED_NAMES, Use, uses
from relay_flows.schemas import path_problem
from relay_proto.errors import Fault, did_you_mean
from relay_proto.flow import ABORT, CONTINUE, JsonSchema, ParallelStep, Step, WorkStep
from relay_proto.limits import limits


def graph_faults(steps: Mapping[str, Step], input_schema: JsonSchema | None) -> list[Fault]:
    if len(steps) > limits().steps:
        message = f"There are {len(steps):,}, over {limits().cite('steps')}. Split the flow."
        return [Fault(path="steps", message=message)]
    graph = Graph(steps)
    faults = [fault for name in steps for fault in _name_faults(graph, name)]
    cycle = _cycle(graph)
    for name, step in steps.items():
        for use in uses(step):
            if problem := _use_problem(graph, name, use, input_schema, ordered=not cycle):
                faults.append(Fault(path=f"steps.{name}.{use.field}", message=problem))
    if cycle:
        message = f"These form a cycle: {' -> '.join(cycle)}. Remove one of its edges."
        return [*faults, Fault(path="steps", message=message)]
    return [*faults, *_shared_output_faults(graph), *_nested_artifact_faults(graph)]


def _cycle(graph: Graph) -> list[str]:
    try:
        _ = graph.order
    except CycleError as error:
        names = [name for name, _ in groupby(graph.nodes[id].name for id in error.args[1])]
        return names if len(names) > 1 else names * 2
    return []


def _name_faults(graph: Graph, name: str) -> Iterator[Fault]:
    step = graph.steps[name]
    if name in (CONTINUE, ABORT):
        yield Fault(path=f"steps.{name}", message="Routes reserve this word. Rename the step.")
    if handoff_of(step) in RESERVED_NAMES:
        message = f"Prompts reserve {handoff_of(step)!r}. Rename the handoff."
        yield Fault(path=f"steps.{name}.output.handoff", message=message)
    named = [("depends_on", other) for other in step.depends_on] + list(routes(step))
    if isinstance(step, ParallelStep):
        named += [("branches", branch) for branch in step.branches]
    for field, other in named:
        if other not in graph.steps:
            message = f"There is no step {other!r}.{did_you_mean(other, graph.steps)}"
            yield Fault(path=f"steps.{name}.{field}", message=message)


def _use_problem(
    graph: Graph, name: str, use: Use, input_schema: JsonSchema | None, ordered: bool
) -> str | None:
    source = use.target.name
    if source == INPUT and use.field != "context_from":
        return path_problem(input_schema or {}, use.target.path)
    if source not in graph.writers:
        return f"No step writes the handoff {source!r}.{did_you_mean(source, graph.writers)}"
    if ordered and not graph.writers_before(name, source):
        writer = graph.writers[source][0]
        return f"No step before it writes the handoff {source!r}. Add {writer!r} to depends_on."
    problems = [path_problem(schema, use.target.path) for schema in schemas_of(graph, source)]
    return problems[0] if all(problems) else None


def schemas_of(graph: Graph, handoff: str) -> list[JsonSchema]:
    """The schema that each writer of `handoff` gives it."""
    writers = (graph.steps[writer] for writer in graph.writers[handoff])
    return [(isinstance(w, WorkStep) and w.output.json_schema) or {} for w in writers]


def _shared_output_faults(graph: Graph) -> Iterator[Fault]:
    writers: dict[tuple[str, str], list[str]] = {}
    for name, step in graph.steps.items():
        for kind, output in (("handoff", handoff_of(step)), ("artifact", artifact_of(step))):
            if output:
                writers.setdefault((kind, output), []).append(name)
    shared = {output: names for output, names in writers.items() if len(names) > 1}
    if not shared:
        return
    exclusion = Exclusion(graph)
    for (kind, output), names in shared.items():
        if clash := next((p for p in combinations(names, 2) if not exclusion.between(*p)), None):
            message = f"{clash[0]!r} writes {output!r} too, and both can run. Rename one of them."
            yield Fault(path=f"steps.{clash[1]}.output.{kind}", message=message)


def _nested_artifact_faults(graph: Graph) -> Iterator[Fault]:
    artifacts = {path: name for name, step in graph.steps.items() if (path := artifact_of(step))}
    for path, name in artifacts.items():
        for folder in map(str, PurePosixPath(path).parents):
            if folder in artifacts:
                message = f"{folder!r} is an artifact, so it cannot be a folder too. Rename one."
                yield Fault(path=f"steps.{name}.output.artifact", message=message)
