"""The graph of a flow: its edges, and the values that each step can see.

The checks of a flow and the rules of a run both read it. A parallel step is two nodes: a fork,
which starts the branches, and a join, which waits for them. Any other step is one node.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from graphlib import TopologicalSorter
from operator import and_
from typing import NamedTuple

from relay_flows.references import INDEX, INPUT, ITEM, RESERVED_NAMES, ValuePath, reference_uses
from relay_flows.schemas.json_schema import schema_at
from relay_proto.fields import JsonSchema
from relay_proto.runs.flow import (
    ABORT,
    CONTINUE,
    BodyStep,
    CommandStep,
    FallibleStep,
    LoopStep,
    MapStep,
    ParallelStep,
    ResultStep,
    Step,
)


@dataclass
class Node:
    """A step in the graph, or one half of a parallel step."""

    id: str
    """The step's name. The fork node of a parallel step has `fork_id(name)` instead."""
    name: str
    step: Step
    is_fork: bool = False
    predecessors: set[str] = field(default_factory=set)
    successors: list["Node"] = field(default_factory=list, repr=False)
    routed_from: set[str] = field(default_factory=set)
    """The predecessors that reach this node by a route, such as `on_exit` or `branches`."""
    branch_of: list["Node"] = field(default_factory=list, repr=False)
    """The join nodes that wait for this node as a branch."""

    @property
    def is_join(self) -> bool:
        """Whether this node ends a parallel step."""
        return isinstance(self.step, ParallelStep) and not self.is_fork


def fork_id(name: str) -> str:
    """Return the id of the node that starts a parallel step's branches."""
    return f"{name}:fork"


def routes_of(step: Step) -> Iterator[tuple[str, str]]:
    """Yield each route from the end of a step, as its field and the step that it names."""
    named: list[tuple[str, str | None]] = []
    if isinstance(step, CommandStep):
        named += [(f"on_exit.{code}", target) for code, target in step.on_exit.items()]
    if isinstance(step, ParallelStep):
        named.append(("on_all_complete", step.on_all_complete))
    if isinstance(step, FallibleStep):
        named.append(("on_fail", step.on_fail))
    return (
        (option, target) for option, target in named if target and target not in (CONTINUE, ABORT)
    )


def can_continue(step: Step) -> bool:
    """Return whether the step can end in a way that lets its dependents run."""
    if not isinstance(step, CommandStep):
        return True
    return CONTINUE in (step.after_exit(0), step.on_fail, *step.on_exit.values())


def handoff_of(step: Step) -> str | None:
    """Return the name of the handoff that a step writes, if any."""
    return step.output.handoff if isinstance(step, ResultStep) else None


def artifact_of(step: Step) -> str | None:
    """Return the name of the artifact that a step writes, if any."""
    return step.output.artifact if isinstance(step, ResultStep) else None


class HandoffWriter(NamedTuple):
    """A step that writes a handoff, as seen from a step that reads the handoff."""

    name: str
    levels_out: int
    """How many bodies further out the writer is than the reader."""


class Graph:
    """The steps of a flow, or of the body of one loop or map.

    An edge to a step that does not exist is left out, so that the rest can still be checked.
    """

    def __init__(
        self, steps: Mapping[str, Step], parent: "Graph | None" = None, owner: str = ""
    ) -> None:
        self.steps = steps
        self.parent = parent
        self.owner = owner
        """The name of the loop or map whose body this is."""
        self.owner_step: Step | None = parent.steps[owner] if parent else None
        self.path: str = f"{parent.path}{owner}." if parent else ""
        """The prefix of its steps' paths, such as `each.`."""
        self.place: str = f"{parent.place}.{owner}.body" if parent else "steps"
        """Where its steps are in the flow's definition, for the paths of faults."""
        self.nodes: dict[str, Node] = {}
        self.bodies: dict[str, Graph] = {}
        self.writers: dict[str, list[str]] = {}
        """The steps that write each handoff. A loop counts as writing its body's handoffs."""
        for name, step in steps.items():
            if isinstance(step, ParallelStep):
                self.nodes[fork_id(name)] = Node(fork_id(name), name, step, is_fork=True)
            self.nodes[name] = Node(name, name, step)
            if handoff := handoff_of(step):
                self.writers.setdefault(handoff, []).append(name)
            if isinstance(step, BodyStep):
                self.bodies[name] = Graph(step.body, self, name)
            if isinstance(step, LoopStep):
                for handoff in self.bodies[name].writers:
                    self.writers.setdefault(handoff, []).append(name)
        for name, step in steps.items():
            self._connect(name, step)

    def with_bodies(self) -> Iterator["Graph"]:
        """Yield this graph, and then every body inside it."""
        yield self
        for body in self.bodies.values():
            yield from body.with_bodies()

    def walk(self) -> Iterator[tuple["Graph", str, Step]]:
        """Yield every step with its graph and name, including the steps of bodies."""
        for graph in self.with_bodies():
            for name, step in graph.steps.items():
                yield graph, name, step

    def enclosing_graphs(self) -> Iterator["Graph"]:
        """Yield this graph, and then each graph around it."""
        yield self
        if self.parent:
            yield from self.parent.enclosing_graphs()

    def entry(self, name: str) -> Node:
        """Return the node at which a step begins. For a parallel step, that is its fork."""
        return self.nodes.get(fork_id(name)) or self.nodes[name]

    @cached_property
    def order(self) -> list[Node]:
        """Every node, each after its predecessors. Raises `graphlib.CycleError`."""
        sorter = TopologicalSorter(
            {id: sorted(node.predecessors) for id, node in self.nodes.items()}
        )
        return [self.nodes[id] for id in sorter.static_order()]

    def precedes(self, earlier: str, name: str) -> bool:
        """Return whether any chain of edges leads from `earlier` to `name`."""
        return bool(self._ancestors[name] >> self._bits[earlier] & 1)

    def own_writers_before(self, name: str, handoff: str) -> list[str]:
        """Return the step's ancestors in this graph that write `handoff`, the latest first."""
        found = [writer for writer in self.writers.get(handoff, ()) if self.precedes(writer, name)]
        return sorted(found, key=lambda writer: -self._ancestors[writer].bit_count())

    def writers_before(self, name: str, handoff: str) -> list[HandoffWriter]:
        """Return the writers of `handoff` that precede a step, here and in enclosing graphs."""
        own = [HandoffWriter(writer, 0) for writer in self.own_writers_before(name, handoff)]
        outer = self.parent.writers_before(self.owner, handoff) if self.parent else []
        return own + [HandoffWriter(writer, levels + 1) for writer, levels in outer]

    @cached_property
    def required_handoffs(self) -> dict[str, dict[str, list[HandoffWriter]]]:
        """For each step, the handoffs that it requires, each with its preceding writers."""
        return {
            name: {
                use.target.name: self.writers_before(name, use.target.name)
                for use in reference_uses(step)
                if use.required and use.target.name not in RESERVED_NAMES
            }
            for name, step in self.steps.items()
        }

    def rejoins(self, dependency: str, node: Node) -> bool:
        """Return whether `dependency` ends a detour, so that its success runs `node`.

        It does if it can be reached only by another route of a step that also routes to `node`.
        """
        if not node.routed_from or dependency not in node.step.depends_on:
            return False
        return any(self._gates[dependency] >> self._bits[id] & 1 for id in node.routed_from)

    @cached_property
    def _gates(self) -> dict[str, int]:
        """For each node, a bit set of the nodes that must have taken a route for it to run."""
        gates: dict[str, int] = {}
        for node in self.order:
            if node.is_join:
                paths = [gates[fork_id(node.name)]]
            elif node.routed_from:
                paths = [gates[id] | 1 << self._bits[id] for id in node.routed_from]
            else:
                paths = [gates[id] for id in node.predecessors if can_continue(self.steps[id])]
            gates[node.id] = reduce(and_, paths) if paths else 0
            for writers in self.required_handoffs[node.name].values():
                if writers and not any(writer.levels_out for writer in writers):
                    gates[node.id] |= reduce(and_, (gates[writer.name] for writer in writers))
        return gates

    @cached_property
    def final_handoffs(self) -> list[str]:
        """The handoffs of the last steps, which make up the result of a map's item.

        A step is last if nothing follows it but the handler of its failure.
        """
        ends = [name for name in self.steps if self._is_final(name)]
        return list(dict.fromkeys(handoff for name in ends for handoff in self._handoffs_of(name)))

    def _is_final(self, name: str) -> bool:
        on_fail = {target for option, target in routes_of(self.steps[name]) if option == "on_fail"}
        return all(node.name in on_fail for node in self.nodes[name].successors)

    def _handoffs_of(self, name: str) -> list[str]:
        step = self.steps[name]
        if isinstance(step, ParallelStep):
            return [handoff for branch in step.branches for handoff in self._handoffs_of(branch)]
        if isinstance(step, LoopStep):
            return self.bodies[name].final_handoffs
        handoff = handoff_of(step)
        return [handoff] if handoff else []

    @cached_property
    def _bits(self) -> dict[str, int]:
        return {id: number for number, id in enumerate(self.nodes)}

    @cached_property
    def _ancestors(self) -> dict[str, int]:
        """For each node, a bit set of its ancestors. A chain of 5,000 steps takes 2 MB."""
        found: dict[str, int] = {}
        for node in self.order:
            found[node.id] = 0
            for id in node.predecessors:
                found[node.id] |= found[id] | 1 << self._bits[id]
        return found

    def _connect(self, name: str, step: Step) -> None:
        node = self.nodes[name]
        for dependency in step.depends_on:
            if dependency in self.steps:
                self._link(self.nodes[dependency], self.entry(name))
        for _, target in routes_of(step):
            self._route(node, target)
        if isinstance(step, ParallelStep):
            self._link(self.entry(name), node)
            for branch in step.branches:
                if branch in self.steps:
                    self._route(self.entry(name), branch)
                    self._link(self.nodes[branch], node)
                    self.nodes[branch].branch_of.append(node)

    def _route(self, source: Node, target: str) -> None:
        if target in self.steps:
            self._link(source, self.entry(target))
            self.entry(target).routed_from.add(source.id)

    def _link(self, source: Node, target: Node) -> None:
        if source.id not in target.predecessors:
            target.predecessors.add(source.id)
            source.successors.append(target)


def known_handoffs(graph: Graph) -> list[str]:
    """Return every handoff that is written in this graph or in a graph around it."""
    return list(
        dict.fromkeys(name for around in graph.enclosing_graphs() for name in around.writers)
    )


def is_carried_by_loop(graph: Graph, handoff: str) -> bool:
    """Return whether an earlier iteration of an enclosing loop may have written the handoff."""
    return any(
        isinstance(body.owner_step, LoopStep) and handoff in body.writers
        for body in graph.enclosing_graphs()
    )


def nearest_map(graph: Graph) -> Graph | None:
    """Return the innermost enclosing body of a map, to which `item` and `index` refer."""
    return next(
        (body for body in graph.enclosing_graphs() if isinstance(body.owner_step, MapStep)), None
    )


def schemas_of_value(graph: Graph, name: str, input_schema: JsonSchema | None) -> list[JsonSchema]:
    """Return the schemas of the input, an item or a handoff: one for each possible writer."""
    if name == INPUT:
        return [input_schema or {}]
    if name == INDEX:
        return [{"type": "integer"}]
    if name != ITEM:
        graphs = graph.enclosing_graphs()
        schemas = [schema for around in graphs for schema in _schemas_written_in(around, name)]
        return schemas or [{}]
    body = nearest_map(graph)
    if not (body and body.parent and isinstance(body.owner_step, MapStep)):
        return [{}]
    return item_schemas(body.parent, body.owner_step, input_schema)


def item_schemas(graph: Graph, step: MapStep, input_schema: JsonSchema | None) -> list[JsonSchema]:
    """Return the schemas that an item of this map may have."""
    over = ValuePath.of(step.over.reference)
    return [
        schema_at(schema, (*over.path, "0"))
        for schema in schemas_of_value(graph, over.name, input_schema)
    ]


def _schemas_written_in(graph: Graph, handoff: str) -> Iterator[JsonSchema]:
    for writer in graph.writers.get(handoff, ()):
        step = graph.steps[writer]
        if isinstance(step, ResultStep):
            yield step.output.json_schema or {}
        else:
            yield from _schemas_written_in(graph.bodies[writer], handoff)
