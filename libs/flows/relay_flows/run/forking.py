"""What a fork keeps: each result that does not depend on its step, and that still fits the flow."""

from dataclasses import dataclass, field

from relay_flows import ids
from relay_flows.compiled import CompiledFlow, check_flow, read_flow
from relay_flows.graph import Node
from relay_flows.run.lifecycle import to_reopen
from relay_flows.run.state import Run
from relay_proto.errors import InvalidRequest, did_you_mean
from relay_proto.flow import AskStep, LoopStep, Step, WaitStep, WorkStep
from relay_proto.runs.commands import PlanFork
from relay_proto.runs.events import StepEnded
from relay_proto.runs.forks import ForkPlan, Keepsake

_WAY_IN = ("kind", "over")
_WAY_OUT = (
    "output",
    "on_exit",
    "on_fail",
    "branches",
    "on_all_complete",
    "until",
    "max_iterations",
)
"""An edit of these could make the old result wrong. After any other edit, it is kept."""


def plan_fork(run: Run, query: PlanFork) -> ForkPlan:
    flow = read_flow(query.flow.data) if query.flow else run.flow
    check_flow(flow)
    sorter = _Sorter(run, flow, _starting_point(run, flow, query.step), set(to_reopen(run)))
    sorter.is_kept_whole("")
    budget = run.started.options.max_budget_usd
    if run.budget_usd != run.flow.spec.max_budget_usd:
        budget = run.budget_usd
    return ForkPlan(
        lineage=run.lineage,
        flow=query.flow or run.started.flow,
        bundle=query.bundle if query.flow else run.started.bundle,
        input=run.started.input,
        options=run.started.options.model_copy(
            update={"max_budget_usd": query.max_budget_usd or budget}
        ),
        keepsake=Keepsake(endings=sorter.endings, iterations=sorter.iterations),
    )


def _starting_point(run: Run, flow: CompiledFlow, named: str) -> str:
    """An id (`fix[2].review`), a body (`fix[2]`), a path (`fix.review`) or a unique name."""
    paths = [graph.path + name for graph, name, _ in flow.graph.walk()]
    if named in paths or (
        ids.path_of(named) in paths and (named in run.steps or f"{named}." in run.scopes)
    ):
        return named
    match [path for path in paths if ids.name_of(path) == named]:
        case [path]:
            return path
        case []:
            hint = did_you_mean(named, paths)
            raise InvalidRequest(f"There is no step {named!r} to fork from.{hint}")
        case several:
            raise InvalidRequest(f"{named!r} could be {', '.join(several)}. Give one of those.")


@dataclass
class _Sorter:
    """Only what took work is copied. Skips, joins and loops then fall as they did before."""

    run: Run
    flow: CompiledFlow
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
        if id not in self.run.steps or self.start in (id, ids.path_of(id)):
            return False
        before = self.run.flow.step(id)
        if _differ(before, step, _WAY_IN):
            return False
        if node.is_fork:
            return id in self.run.forks
        bodies_kept, ending = self._bodies_are_kept(id, step), self.run.steps[id].ending
        if not ending or ending.halts or id in self.reopened or _differ(before, step, _WAY_OUT):
            return False
        if ending.status == "skipped":
            # After an edit of the edges it may run after all, and what follows would be stale.
            return self.flow is self.run.flow or _same_edges(self.run.flow, self.flow, scope, node)
        if isinstance(step, WorkStep | AskStep | WaitStep):
            origin = ending.kept_from or self.run.started.run_id
            self.endings[id] = ending.model_copy(update={"kept_from": origin})
        return bodies_kept

    def _bodies_are_kept(self, id: str, step: Step) -> bool:
        if not isinstance(step, LoopStep):
            return not [body for body in self.run.body_scopes(id) if not self.is_kept_whole(body)]
        for count, body in enumerate(self.run.body_scopes(id), start=1):
            self.iterations[id] = count
            if not self.is_kept_whole(body):
                return False
        return True


def _differ(before: Step, after: Step, fields: tuple[str, ...]) -> bool:
    return any(vars(before).get(name) != vars(after).get(name) for name in fields)


def _same_edges(before: CompiledFlow, after: CompiledFlow, scope: str, node: Node) -> bool:
    old, new = before.graph_at(scope), after.graph_at(scope)
    was, now = old.entry(node.name), new.entry(node.name)
    same_needs = old.needs[node.name] == new.needs[node.name]
    return same_needs and (was.predecessors, was.routed_from) == (now.predecessors, now.routed_from)
