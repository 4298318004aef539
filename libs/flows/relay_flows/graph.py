"""The edges of a flow. A parallel step is two nodes, a fork and a join; any other is one."""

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
    id: str
    """The step's name, but for a fork."""
    name: str
    step: Step
    is_fork: bool = False
    predecessors: set[str] = field(default_factory=set)
    successors: list["Node"] = field(default_factory=list, repr=False)
    routed_from: set[str] = field(default_factory=set)
    branch_of: list["Node"] = field(default_factory=list, repr=False)
    """The joins that wait for it."""

    @property
    def is_join(self) -> bool:
        return isinstance(self.step, ParallelStep) and not self.is_fork


def fork_id(name: str) -> str:
    return f"{name}:fork"


def routes_of(step: Step) -> Iterator[tuple[str, str]]:
    """Each field that routes from the end of `step`, with the step that it names."""
    named: list[tuple[str, str | None]] = []
    if isinstance(step, CommandStep):
        named += [(f"on_exit.{code}", target) for code, target in step.on_exit.items()]
    if isinstance(step, ParallelStep):
        named.append(("on_all_complete", step.on_all_complete))
    if isinstance(step, FallibleStep):
        named.append(("on_fail", step.on_fail))
    return ((at, target) for at, target in named if target and target not in (CONTINUE, ABORT))


def can_continue(step: Step) -> bool:
    """Whether the step can end in a way that lets its dependents run."""
    if not isinstance(step, CommandStep):
        return True
    return CONTINUE in (step.after_exit(0), step.on_fail, *step.on_exit.values())


def handoff_of(step: Step) -> str | None:
    return step.output.handoff if isinstance(step, ResultStep) else None


def artifact_of(step: Step) -> str | None:
    return step.output.artifact if isinstance(step, ResultStep) else None


class HandoffWriter(NamedTuple):
    name: str
    levels_out: int
    """How many bodies further out it is than the step that reads."""


class Graph:
    """The steps of a flow, or of one body in it.

    An edge to a step that does not exist is left out, so that the rest can still be checked.
    """

    def __init__(
        self, steps: Mapping[str, Step], parent: "Graph | None" = None, owner: str = ""
    ) -> None:
        self.steps, self.parent, self.owner = steps, parent, owner
        self.holder: Step | None = parent.steps[owner] if parent else None
        self.path: str = f"{parent.path}{owner}." if parent else ""
        self.place: str = f"{parent.place}.{owner}.body" if parent else "steps"
        self.nodes: dict[str, Node] = {}
        self.bodies: dict[str, Graph] = {}
        self.writers: dict[str, list[str]] = {}
        """By handoff. A loop writes all that its body does."""
        for name, step in steps.items():
            if isinstance(step, ParallelStep):
                self.nodes[fork_id(name)] = Node(fork_id(name), name, step, is_fork=True)
            self.nodes[name] = Node(name, name, step)
            if handoff := handoff_of(step):
                self.writers.setdefault(handoff, []).append(name)
            if isinstance(step, BodyStep):
                body = self.bodies[name] = Graph(step.body, self, name)
                for handoff in body.writers if isinstance(step, LoopStep) else ():
                    self.writers.setdefault(handoff, []).append(name)
        for name, step in steps.items():
            self._connect(name, step)

    def with_bodies(self) -> Iterator["Graph"]:
        yield self
        for body in self.bodies.values():
            yield from body.with_bodies()

    def walk(self) -> Iterator[tuple["Graph", str, Step]]:
        """Every step, in bodies too."""
        return ((g, name, step) for g in self.with_bodies() for name, step in g.steps.items())

    def enclosing_graphs(self) -> Iterator["Graph"]:
        yield self
        if self.parent:
            yield from self.parent.enclosing_graphs()

    def entry(self, name: str) -> Node:
        return self.nodes.get(fork_id(name)) or self.nodes[name]

    @cached_property
    def order(self) -> list[Node]:
        """Every node, after its predecessors. Raises `graphlib.CycleError`."""
        sorter = TopologicalSorter({id: sorted(n.predecessors) for id, n in self.nodes.items()})
        return [self.nodes[id] for id in sorter.static_order()]

    def precedes(self, earlier: str, name: str) -> bool:
        return bool(self._ancestors[name] >> self._bits[earlier] & 1)

    def own_writers_before(self, name: str, handoff: str) -> list[str]:
        """The ancestors of a step that write `handoff`, each before any that it revises."""
        found = [writer for writer in self.writers.get(handoff, ()) if self.precedes(writer, name)]
        return sorted(found, key=lambda writer: -self._ancestors[writer].bit_count())

    def writers_before(self, name: str, handoff: str) -> list[HandoffWriter]:
        """The ancestors of a step that write `handoff`, and those of the steps that hold it."""
        own = [HandoffWriter(writer, 0) for writer in self.own_writers_before(name, handoff)]
        outer = self.parent.writers_before(self.owner, handoff) if self.parent else []
        return own + [HandoffWriter(writer, levels + 1) for writer, levels in outer]

    @cached_property
    def needs(self) -> dict[str, dict[str, list[HandoffWriter]]]:
        """By step: each handoff that it cannot do without, with those that write it first."""
        return {
            name: {
                use.target.name: self.writers_before(name, use.target.name)
                for use in reference_uses(step)
                if use.required and use.target.name not in RESERVED_NAMES
            }
            for name, step in self.steps.items()
        }

    def rejoins(self, dependency: str, node: Node) -> bool:
        """Whether `dependency` ends a detour, so that its success runs `node` as a route would.

        That is so if only another route of a step that also routes to `node` can lead to it.
        """
        if not node.routed_from or dependency not in node.step.depends_on:
            return False
        return any(self._gates[dependency] >> self._bits[id] & 1 for id in node.routed_from)

    @cached_property
    def _gates(self) -> dict[str, int]:
        """For each node, as bits: the nodes that must have taken a route for it to run."""
        gates: dict[str, int] = {}
        for node in self.order:
            if node.is_join:
                ways = [gates[fork_id(node.name)]]
            elif node.routed_from:
                ways = [gates[id] | 1 << self._bits[id] for id in node.routed_from]
            else:
                ways = [gates[id] for id in node.predecessors if can_continue(self.steps[id])]
            gates[node.id] = reduce(and_, ways) if ways else 0
            for writers in self.needs[node.name].values():
                if writers and not any(writer.levels_out for writer in writers):
                    gates[node.id] |= reduce(and_, (gates[writer.name] for writer in writers))
        return gates

    @cached_property
    def final_handoffs(self) -> list[str]:
        """Those of the steps that nothing follows, unless they fail."""
        ends = [name for name in self.steps if self._is_final(name)]
        return list(dict.fromkeys(handoff for name in ends for handoff in self._results(name)))

    def _is_final(self, name: str) -> bool:
        on_fail = {target for at, target in routes_of(self.steps[name]) if at == "on_fail"}
        return all(node.name in on_fail for node in self.nodes[name].successors)

    def _results(self, name: str) -> list[str]:
        step = self.steps[name]
        if isinstance(step, ParallelStep):
            return [handoff for branch in step.branches for handoff in self._results(branch)]
        if isinstance(step, LoopStep):
            return self.bodies[name].final_handoffs
        return [handoff] if (handoff := handoff_of(step)) else []

    @cached_property
    def _bits(self) -> dict[str, int]:
        return {id: number for number, id in enumerate(self.nodes)}

    @cached_property
    def _ancestors(self) -> dict[str, int]:
        """Sets of nodes as bits, which keeps a chain of 5,000 steps at 2 MB."""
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
    """All that are written in this body, or around it."""
    return list(dict.fromkeys(name for each in graph.enclosing_graphs() for name in each.writers))


def is_carried_by_loop(graph: Graph, handoff: str) -> bool:
    """Whether an earlier iteration of a loop may have written it."""
    return any(
        isinstance(g.holder, LoopStep) and handoff in g.writers for g in graph.enclosing_graphs()
    )


def nearest_map(graph: Graph) -> Graph | None:
    """The body whose `item` and `index` are meant."""
    return next(
        (each for each in graph.enclosing_graphs() if isinstance(each.holder, MapStep)), None
    )


def schemas_of_value(graph: Graph, name: str, input_schema: JsonSchema | None) -> list[JsonSchema]:
    """One for each writer of the value that is called `name`."""
    if name == INPUT:
        return [input_schema or {}]
    if name == INDEX:
        return [{"type": "integer"}]
    if name != ITEM:
        return [
            schema
            for each in graph.enclosing_graphs()
            for schema in _schemas_written_in(each, name)
        ] or [{}]
    body = nearest_map(graph)
    if not (body and body.parent and isinstance(body.holder, MapStep)):
        return [{}]
    return item_schemas(body.parent, body.holder, input_schema)


def item_schemas(graph: Graph, step: MapStep, input_schema: JsonSchema | None) -> list[JsonSchema]:
    over = ValuePath.of(step.over.reference)
    return [
        schema_at(s, (*over.path, "0")) for s in schemas_of_value(graph, over.name, input_schema)
    ]


def _schemas_written_in(graph: Graph, handoff: str) -> Iterator[JsonSchema]:
    for writer in graph.writers.get(handoff, ()):
        if isinstance(step := graph.steps[writer], ResultStep):
            yield step.output.json_schema or {}
        else:
            yield from _schemas_written_in(graph.bodies[writer], handoff)
