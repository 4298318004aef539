"""Which steps can never both succeed in one run, and so may write the same handoff or artifact."""

from functools import reduce

from relay_flows.graph import Graph, Node, fork_id, routes
from relay_proto.runs.flow import CONTINUE, ParallelStep

Conditions = dict[str, frozenset[str]]
"""For each step that chooses a way, the choices that it must have made one of."""


class Exclusion:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._to_run: dict[str, Conditions] = {}
        for node in graph.order:
            self._to_run[node.id] = self._conditions(node)

    def between(self, first: str, second: str) -> bool:
        one, other = self._to_succeed(first), self._to_succeed(second)
        return any(one[step].isdisjoint(other[step]) for step in one.keys() & other.keys())

    def _conditions(self, node: Node) -> Conditions:
        if node.is_join:
            return self._to_run[fork_id(node.name)]
        sources = node.routed_from or node.predecessors
        ways = [self._through(self._graph.nodes[id], node) for id in sources]
        detours = [name for name in node.step.depends_on if self._graph.rejoins(name, node)]
        ways += [self._to_run[name] | {name: frozenset({CONTINUE})} for name in detours]
        return reduce(_either, ways) if ways else {}

    def _through(self, source: Node, node: Node) -> Conditions:
        if source.is_fork or not any(routes(source.step)):
            return self._to_run[source.id]
        choices = {_choice(source, at, to) for at, to in routes(source.step) if to == node.name}
        return self._to_run[source.id] | {source.id: frozenset(choices or {CONTINUE})}

    def _to_succeed(self, name: str) -> Conditions:
        on_success = {to for at, to in routes(self._graph.steps[name]) if at != "on_fail"}
        return self._to_run[name] | {name: frozenset({CONTINUE, *on_success})}


def _choice(source: Node, field: str, target: str) -> str:
    """A join that succeeds both continues and takes `on_all_complete`, so they are one choice."""
    return CONTINUE if isinstance(source.step, ParallelStep) and field != "on_fail" else target


def _either(one: Conditions, other: Conditions) -> Conditions:
    return {step: one[step] | other[step] for step in one.keys() & other.keys()}
