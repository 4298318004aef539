"""What a fork keeps: each result that does not depend on its step, and that still fits the flow."""

from dataclasses import dataclass, field
from functools import cached_property

from relay_flows import ids
from relay_flows.compiled import CompiledFlow, check_flow, read_flow
from relay_flows.graph import Graph, Node
from relay_flows.references import INPUT, Target, look_up
from relay_flows.run.lifecycle import to_reopen
from relay_flows.run.state import Run
from relay_flows.schemas import same_json
from relay_proto.content import Content
from relay_proto.errors import InvalidRequest, did_you_mean
from relay_proto.fields import From
from relay_proto.flow import (
    BodyStep,
    MapStep,
    ParallelStep,
    Step,
    TerminalStep,
)
from relay_proto.runs.commands import PlanFork
from relay_proto.runs.events import StepEnded
from relay_proto.runs.forks import ForkPlan, Keepsake

_WAY_IN = ("kind", "over", "event")
_WAY_OUT = (
    "output",
    "on_exit",
    "on_fail",
    "branches",
    "on_all_complete",
    "until",
    "max_iterations",
    "exit_code",
)
"""An edit of these could make the old result wrong. After any other edit, it is kept."""


def plan_fork(run: Run, query: PlanFork) -> ForkPlan:
    flow = read_flow(query.flow.data) if query.flow else run.flow
    check_flow(flow)
    start = _starting_point(run, flow, query.step)
    sorter = _Sorter(run, flow, query.input, start, set(to_reopen(run)))
    sorter.is_kept_whole("")
    budget = run.started.options.max_budget_usd
    if run.budget_usd != run.flow.spec.max_budget_usd:
        budget = run.budget_usd
    return ForkPlan(
        lineage=run.lineage,
        flow=query.flow or run.started.flow,
        bundle=query.bundle if query.flow else run.started.bundle,
        input=query.input or run.started.input,
        options=run.started.options.model_copy(
            update={
                "provider": query.provider or run.started.options.provider,
                "max_budget_usd": query.max_budget_usd or budget,
            }
        ),
        keepsake=Keepsake(endings=sorter.endings, iterations=sorter.iterations),
    )


def _starting_point(run: Run, flow: CompiledFlow, named: str) -> str:
    """An id (`fix[2].review`), a body (`fix[2]`), a path (`fix.review`) or a unique name."""
    paths = [graph.path + name for graph, name, _ in flow.graph.walk()]
    if named in paths or (ids.path_of(named) in paths and _knows(run, named)):
        return named
    match [path for path in paths if ids.name_of(path) == named]:
        case [path]:
            return path
        case []:
            hint = did_you_mean(named, paths)
            raise InvalidRequest(f"There is no step {named!r} to fork from.{hint}")
        case several:
            raise InvalidRequest(f"{named!r} could be {', '.join(several)}. Give one of those.")


def _knows(run: Run, named: str) -> bool:
    """Whether the run has this step or body, or is a fork that has yet to copy from it."""
    if named in run.steps or f"{named}." in run.scopes:
        return True
    return any(ids.is_within(id, named) for id in run.keepsake.endings)


@dataclass
class _Sorter:
    """Only what took work is copied. Skips, joins and loops then fall as they did before.

    A parent that is a fork may not have come to all that it keeps. That is passed on too.
    """

    run: Run
    flow: CompiledFlow
    new_input: Content | None
    start: str
    reopened: set[str]
    endings: dict[str, StepEnded] = field(default_factory=dict)
    iterations: dict[str, int] = field(default_factory=dict)

    def is_kept_whole(self, scope: str) -> bool:
        if scope == f"{self.start}.":
            return False
        graph, afresh = self.flow.graph_at(scope), set[str]()
        for node in graph.order:
            if not (afresh.isdisjoint(node.predecessors) and self._is_kept(scope, node)):
                afresh.add(node.id)
        return not afresh

    def _is_kept(self, scope: str, node: Node) -> bool:
        id, step = scope + node.name, node.step
        before = self.run.flow.graph_at(scope).steps.get(node.name)
        if not before or self.start in (id, ids.path_of(id)) or _differ(before, step, _WAY_IN):
            return False
        if isinstance(step, MapStep) and self._has_changed(step.over):
            return False
        if node.is_fork:
            return id in self.run.forks or self._may_lie_ahead(id)
        bodies_kept = not isinstance(step, BodyStep) or self._bodies_are_kept(id, before, step)
        if not bodies_kept or id in self.reopened or _differ(before, step, _WAY_OUT):
            return False
        if not (ending := self._ending(id)):
            return self._may_lie_ahead(id)
        # After an edit of its edges, a skipped step may run, and a failure may go uncaught.
        if ending.status != "succeeded" and node.name in self._rewired[ids.path_of(scope)]:
            return False
        if ending.status != "skipped" and _is_copied(scope, step):
            origin = ending.kept_from or self.run.started.run_id
            self.endings[id] = ending.model_copy(update={"kept_from": origin})
        return True

    def _has_changed(self, source: From) -> bool:
        """Whether it refers to a part of the input that is not as it was."""
        if not self.new_input or Target.of(source.reference).name != INPUT:
            return False
        optional = source.model_copy(update={"required": False})
        inputs = (self.run.started.input, self.new_input)
        return not same_json(*(look_up("over", optional, {INPUT: one.value}) for one in inputs))

    def _ending(self, id: str) -> StepEnded | None:
        ending = self.run.steps[id].ending if id in self.run.steps else None
        return ending if ending and not ending.halts else self.run.kept(id)

    def _may_lie_ahead(self, id: str) -> bool:
        """Whether the results after an unfinished step can only be those that the parent keeps."""
        return id not in self.run.reopened and not self._rewired[ids.path_of(ids.scope_of(id))]

    def _bodies_are_kept(self, id: str, before: Step, step: BodyStep) -> bool:
        count = self.run.expansions[id].started if id in self.run.expansions else 0
        if not self._ending(id):
            count = max(count, self._bodies_ahead.get(id, 0))
        bodies = [ids.body_scope(id, index) for index in range(count)]
        if isinstance(step, MapStep):
            old, new = (flow.graph_at(f"{id}.") for flow in (self.run.flow, self.flow))
            kept = [self.is_kept_whole(body) for body in bodies]
            return all(kept) and set(old.final_handoffs) == set(new.final_handoffs)
        for count, body in enumerate(bodies, start=1):
            if not _differ(before, step, ("max_iterations",)):
                self.iterations[id] = count
            if not self.is_kept_whole(body):
                return False
        return True

    @cached_property
    def _bodies_ahead(self) -> dict[str, int]:
        counts = dict(self.run.keepsake.iterations)
        for id in self.run.keepsake.endings:
            for owner, index in map(ids.owner_of, filter(None, ids.outwards(ids.scope_of(id)))):
                counts[owner] = max(counts.get(owner, 0), index + 1)
        return counts

    @cached_property
    def _rewired(self) -> dict[str, set[str]]:
        """By the path of a body: its steps whose edges or needs are not as they were."""
        before = {graph.path: _edges(graph) for graph in self.run.flow.graph.with_bodies()}
        return {
            graph.path: {
                name
                for name, edges in _edges(graph).items()
                if before.get(graph.path, {}).get(name) != edges
            }
            for graph in self.flow.graph.with_bodies()
        }


def _is_copied(scope: str, step: Step) -> bool:
    """A copied terminal does not end the fork before its step has run. One in a body must."""
    if isinstance(step, TerminalStep):
        return not scope
    return not isinstance(step, ParallelStep | BodyStep)  # These follow from other steps.


def _differ(before: Step, after: Step, fields: tuple[str, ...]) -> bool:
    return any(vars(before).get(name) != vars(after).get(name) for name in fields)


def _edges(graph: Graph) -> dict[str, object]:
    return {
        name: (graph.entry(name).predecessors, graph.entry(name).routed_from, graph.needs[name])
        for name in graph.steps
    }
