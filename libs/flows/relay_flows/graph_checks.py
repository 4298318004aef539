"""Finds the faults that show only when a flow's steps are seen together.

These are cycles, unknown steps, handoffs that are read before they are written, outputs that clash,
and sessions whose steps disagree. `define_flow` and `check_flow` call `graph_faults`.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from graphlib import CycleError
from itertools import combinations, groupby
from pathlib import PurePosixPath

from relay_flows.graph import (
    Graph,
    Node,
    artifact_of,
    fork_id,
    handoff_of,
    is_carried_by_loop,
    known_handoffs,
    nearest_map,
    routes_of,
    schemas_of_value,
)
from relay_flows.references import (
    INDEX,
    ITEM,
    RESERVED_NAMES,
    ReferenceUse,
    ValuePath,
    item_reference_uses,
    reference_uses,
)
from relay_flows.schemas.json_schema import path_problem
from relay_proto.faults import Fault, did_you_mean
from relay_proto.fields import JsonSchema
from relay_proto.limits import limits
from relay_proto.runs.flow import ABORT, CONTINUE, LoopStep, ParallelStep, PromptStep, Step


def graph_faults(steps: Mapping[str, Step], input_schema: JsonSchema | None) -> list[Fault]:
    """Return every fault in how the steps fit together."""
    root = Graph(steps)
    graphs = list(root.with_bodies())
    count = sum(len(graph.steps) for graph in graphs)
    if count > limits().steps:
        message = f"There are {count:,}, over {limits().describe('steps')}. Split the flow."
        return [Fault(path="steps", message=message)]
    cycles = [fault for graph in graphs for fault in _cycle_faults(graph)]
    faults = [fault for graph, name, _ in root.walk() for fault in _name_faults(graph, name)]
    for graph, name, _ in root.walk():
        faults += _use_faults(graph, name, input_schema, ordered=not cycles)
    if cycles:
        return faults + cycles
    for graph in graphs:
        faults += [*_shared_output_faults(graph), *_nested_artifact_faults(graph)]
    return [*faults, *_session_faults(root)]


def _cycle_faults(graph: Graph) -> Iterator[Fault]:
    try:
        _ = graph.order
    except CycleError as error:
        names = [name for name, _ in groupby(graph.nodes[id].name for id in error.args[1])]
        cycle = " -> ".join(names if len(names) > 1 else names * 2)
        yield Fault(
            path=graph.place, message=f"These form a cycle: {cycle}. Remove one of its edges."
        )


def _name_faults(graph: Graph, name: str) -> Iterator[Fault]:
    """Yield a fault for a reserved name, and for each edge to a step that is not there."""
    step = graph.steps[name]
    place = f"{graph.place}.{name}"
    if name in (CONTINUE, ABORT):
        yield Fault(path=place, message="Routes reserve this word. Rename the step.")
    if handoff_of(step) in RESERVED_NAMES:
        message = f"Prompts reserve {handoff_of(step)!r}. Rename the handoff."
        yield Fault(path=f"{place}.output.handoff", message=message)
    named = [("depends_on", other) for other in step.depends_on] + list(routes_of(step))
    if isinstance(step, ParallelStep):
        named += [("branches", branch) for branch in step.branches]
    for field, other in named:
        if other in graph.steps:
            continue
        message = f"There is no step {other!r}.{did_you_mean(other, graph.steps)}"
        bodies = graph.enclosing_graphs()
        body = next(
            (inner for inner in bodies if inner.parent and other in inner.parent.steps), None
        )
        if body and field == "depends_on":
            message = f"{other!r} is outside this body. Name it on {body.owner!r} instead."
        elif body:
            message = (
                f"{other!r} is outside this body, and no route can leave one. "
                "Name a step of the body."
            )
        yield Fault(path=f"{place}.{field}", message=message)


def _use_faults(
    graph: Graph, name: str, input_schema: JsonSchema | None, ordered: bool
) -> Iterator[Fault]:
    """Yield a fault for each of a step's references that cannot find its value.

    `ordered` is false if the flow has a cycle, since no step then comes before another.
    """
    step = graph.steps[name]
    # Each entry is a reference, the graph in which it is resolved, and the step that reads it.
    found = [(use, graph, name if ordered else None) for use in reference_uses(step)]
    found += [(use, graph.bodies[name], None) for use in item_reference_uses(step)]
    if isinstance(step, LoopStep):
        until = ReferenceUse("until", ValuePath.of(step.until.reference), required=False)
        found.append((until, graph.bodies[name], None))
    for use, seen_from, reader in found:
        problem = (
            _source_problem(seen_from, reader, use)
            or _until_problem(seen_from, use)
            or _path_problem(seen_from, use, input_schema)
        )
        if problem:
            yield Fault(path=f"{graph.place}.{name}.{use.field}", message=problem)


def _source_problem(graph: Graph, reader: str | None, use: ReferenceUse) -> str | None:
    """Return why no step provides the value. With no `reader`, ignore the steps' order."""
    source = use.target.name
    if source in RESERVED_NAMES and use.field != "context_from":
        outside = source in (ITEM, INDEX) and not nearest_map(graph)
        return f"There is an {source!r} only in the body of a map." if outside else None
    writer_graph = next(
        (around for around in graph.enclosing_graphs() if source in around.writers), None
    )
    if writer_graph is None:
        return _unknown_handoff(graph, source)
    if reader is None or graph.writers_before(reader, source):
        return None
    owner = next(
        (body.owner for body in graph.enclosing_graphs() if body.parent is writer_graph), None
    )
    writer = writer_graph.writers[source][0]
    can_wait = writer != (owner or reader)
    edge = f"{writer!r} to depends_on" + (f" of {owner!r}" if owner else "")
    if not is_carried_by_loop(graph, source):
        advice = f"Add {edge}." if can_wait else f"{writer!r} writes it only as it ends."
        return f"No step before it writes the handoff {source!r}. {advice}"
    if use.required:
        alternative = f", or add {edge}" if can_wait else ""
        return (
            f"The first iteration has no {source!r} yet. Make it optional ('{source}?', or "
            f"'required': False){alternative}."
        )
    return None


def _until_problem(body: Graph, use: ReferenceUse) -> str | None:
    source = use.target.name
    if use.field != "until" or source in body.writers:
        return None
    return (
        f"No step of its body writes {source!r}, so no iteration can change it. "
        "Name a handoff of the body."
    )


def _unknown_handoff(graph: Graph, source: str) -> str:
    *_, root = graph.enclosing_graphs()
    if inner := next((body for body in root.with_bodies() if source in body.writers), None):
        map_body = nearest_map(inner) or inner
        return (
            f"Only the items of {map_body.owner!r} see the handoff {source!r}. "
            "Use that map's output."
        )
    hint = did_you_mean(source, known_handoffs(graph))
    return f"No step writes the handoff {source!r}.{hint}"


def _path_problem(graph: Graph, use: ReferenceUse, input_schema: JsonSchema | None) -> str | None:
    """Return why the reference's path exists in none of the value's possible schemas."""
    schemas = schemas_of_value(graph, use.target.name, input_schema)
    problems = [path_problem(schema, use.target.path) for schema in schemas]
    return problems[0] if all(problems) else None


def _shared_output_faults(graph: Graph) -> Iterator[Fault]:
    """Yield a fault where two steps that can both run write the same handoff or artifact."""
    writers = {("handoff", handoff): names for handoff, names in graph.writers.items()}
    for name, step in graph.steps.items():
        if artifact := artifact_of(step):
            writers.setdefault(("artifact", artifact), []).append(name)
    shared = {output: names for output, names in writers.items() if len(names) > 1}
    if not shared:
        return
    exclusion = MutualExclusion(graph)
    for (kind, output), names in shared.items():
        for first, second in combinations(names, 2):
            revised = _revises(graph, first, second) or _revises(graph, second, first)
            if not revised and not exclusion.between(first, second):
                message = f"{first!r} writes {output!r} too, and both can run. Rename one of them."
                yield Fault(path=f"{graph.place}.{second}.output.{kind}", message=message)
                break


def _revises(graph: Graph, name: str, earlier: str) -> bool:
    """Return whether the step is a loop after `earlier`, and so may rewrite its handoff."""
    return isinstance(graph.steps[name], LoopStep) and graph.precedes(earlier, name)


def _nested_artifact_faults(graph: Graph) -> Iterator[Fault]:
    """Yield a fault where an artifact's name clashes with a folder of artifacts."""
    artifacts = {path: name for name, step in graph.steps.items() if (path := artifact_of(step))}
    for path, name in artifacts.items():
        place = f"{graph.place}.{name}.output.artifact"
        for folder in map(str, PurePosixPath(path).parents):
            if folder in artifacts:
                message = f"{folder!r} is an artifact, so it cannot be a folder too. Rename one."
                yield Fault(path=place, message=message)
        # A body's artifacts go in `<step>/<index>/`, and the bare `<step>` clashes with that too.
        parts = PurePosixPath(path).parts
        first = parts[0]
        second = parts[1] if len(parts) > 1 else "0"
        body = graph.bodies.get(first)
        if body and second.isdecimal() and any(artifact_of(step) for *_, step in body.walk()):
            message = f"The artifacts of the body of {first!r} go there. Choose another name."
            yield Fault(path=place, message=message)


def _session_faults(root: Graph) -> Iterator[Fault]:
    """Yield a fault where the steps of one session differ in provider or pool."""
    first: dict[str, tuple[str, PromptStep]] = {}
    for graph, name, step in root.walk():
        if isinstance(step, PromptStep) and step.session:
            other, other_step = first.setdefault(step.session, (name, step))
            if (step.provider, step.pool) != (other_step.provider, other_step.pool):
                message = f"{other!r} has this session too. Give both the same provider and pool."
                yield Fault(path=f"{graph.place}.{name}.session", message=message)


RequiredChoices = dict[str, frozenset[str]]
"""For each step that chooses a route, the choices of which it must have made one."""


class MutualExclusion:
    """Tells which steps can never both succeed in one run, and so may share an output."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._to_run: dict[str, RequiredChoices] = {}
        for node in graph.order:
            self._to_run[node.id] = self._conditions(node)

    def between(self, first: str, second: str) -> bool:
        """Return whether the two steps need different choices of the same earlier step."""
        of_first = self._to_succeed(first)
        of_second = self._to_succeed(second)
        return any(
            of_first[step].isdisjoint(of_second[step])
            for step in of_first.keys() & of_second.keys()
        )

    def _conditions(self, node: Node) -> RequiredChoices:
        """Return the choices that every path to the node requires."""
        if node.is_join:
            return self._to_run[fork_id(node.name)]
        sources = node.routed_from or node.predecessors
        paths = [self._through(self._graph.nodes[id], node) for id in sources]
        detours = [name for name in node.step.depends_on if self._graph.rejoins(name, node)]
        paths += [self._to_run[name] | {name: frozenset({CONTINUE})} for name in detours]
        return reduce(_either_path, paths) if paths else {}

    def _through(self, source: Node, node: Node) -> RequiredChoices:
        """Return the choices that the path from `source` to `node` requires."""
        if source.is_fork or not any(routes_of(source.step)):
            return self._to_run[source.id]
        choices = {
            _choice(source, option, target)
            for option, target in routes_of(source.step)
            if target == node.name
        }
        return self._to_run[source.id] | {source.id: frozenset(choices or {CONTINUE})}

    def _to_succeed(self, name: str) -> RequiredChoices:
        on_success = {
            target for option, target in routes_of(self._graph.steps[name]) if option != "on_fail"
        }
        return self._to_run[name] | {name: frozenset({CONTINUE, *on_success})}


def _choice(source: Node, field: str, target: str) -> str:
    """Name the choice that a route stands for.

    A join that succeeds both continues and takes `on_all_complete`, so those are one choice.
    """
    return CONTINUE if isinstance(source.step, ParallelStep) and field != "on_fail" else target


def _either_path(first: RequiredChoices, second: RequiredChoices) -> RequiredChoices:
    """Return the choices that are required whichever of the two paths is taken."""
    return {step: first[step] | second[step] for step in first.keys() & second.keys()}
