"""Chooses which results of its parent a fork keeps.

A result is kept only if running the step again would be the same work on the same values: the step
is not the fork's starting point, its definition, files and edges are as they were, so is each value
that it reads, and every step before it is kept. Any other step is given the reason why it is not.
Handoffs need no comparing, since each comes from a step before its reader.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from relay_domain.runs.fork_history import ParentHistory
from relay_domain.runs.state import Run
from relay_flows import ids
from relay_flows.compiled import CompiledFlow, check_flow, read_flow
from relay_flows.graph import Graph, Node
from relay_flows.references import (
    ABSENT,
    INPUT,
    ITEM,
    ValuePath,
    item_reference_uses,
    paths_read,
    reference_uses,
)
from relay_flows.schemas.json_schema import same_json
from relay_flows.schemas.validators import validated_input, validators_of
from relay_flows.schemas.value_type import ValueType
from relay_proto.content import require_loaded
from relay_proto.errors import InvalidRequest
from relay_proto.faults import did_you_mean
from relay_proto.runs.commands import PlanFork
from relay_proto.runs.events import StepEnded
from relay_proto.runs.flow import BodyStep, LoopStep, MapStep, ParallelStep, Step, TerminalStep
from relay_proto.runs.values import StepFileUsage, StepStatus
from relay_proto.runs.views import ForkPlan, KeptSteps

_FAILURE_FIELDS = {"on_fail", "timeout", "idle_timeout", "max_retries", "max_budget_usd"}
"""Options that decide only when a step fails and what follows, so a success outlasts an edit."""
_IGNORED_FIELDS = {"concurrency", "body", "depends_on"}
"""`concurrency` changes no result. Bodies and edges are compared separately."""
_STARTING_POINT = "The fork starts from it."


def plan_fork(run: Run, query: PlanFork) -> ForkPlan:
    """Return the flow, input, options and kept results with which a fork of this run starts."""
    flow = read_flow(query.flow.data) if query.flow else run.flow
    check_flow(flow)
    history = ParentHistory(run)
    start = _starting_point(history, flow, query.step)
    bundle = query.bundle if query.flow else run.started.bundle
    if query.input and not query.input_validated:
        require_loaded([query.input])
        validators = validators_of(
            flow.spec, None, query.run_id, bundle, run.started.options, query.env_source
        )
        given = validated_input(flow.spec, validators, query.input)
        query = query.model_copy(update={"input": given})
    planner = _ForkPlanner(history, flow, start, query.files)
    kept_steps = planner.plan(_input_changes(run, flow, query))
    budget = run.started.options.max_budget_usd
    if run.budget_usd != run.flow.spec.max_budget_usd:  # The caller set it, at a start or resume.
        budget = run.budget_usd
    return ForkPlan(
        lineage=run.lineage,
        flow=query.flow or run.started.flow,
        bundle=bundle,
        input=query.input or run.started.input,
        options=run.started.options.model_copy(
            update={
                "provider": query.provider or run.started.options.provider,
                "max_budget_usd": query.max_budget_usd or budget,
            }
        ),
        keepsake=kept_steps,
    )


def _starting_point(history: ParentHistory, flow: CompiledFlow, named: str) -> str:
    """Resolve the step to fork from.

    `named` is an id (`fix[2].review`), a body (`fix[2]`), a path (`fix.review`) or a unique name.
    """
    paths = [graph.path + name for graph, name, _ in flow.graph.walk()]
    if named in paths or (ids.path_of(named) in paths and history.knows(named)):
        return named
    match [path for path in paths if ids.name_of(path) == named]:
        case [path]:
            return path
        case []:
            hint = did_you_mean(named, paths)
            raise InvalidRequest(f"There is no step {named!r} to fork from.{hint}")
        case several:
            raise InvalidRequest(f"{named!r} could be {', '.join(several)}. Give one of those.")


class _ValueChange:
    """A value in the parent and in the fork. Each part is compared once, since many steps ask."""

    def __init__(self, before: Any, after: Any) -> None:
        self.before = before
        self.after = after
        self._parts: dict[tuple[str, ...], _ValueChange] = {(): self}

    def at(self, path: tuple[str, ...]) -> "_ValueChange":
        if path not in self._parts:
            self._parts[path] = _ValueChange(
                _value_at(self.before, path), _value_at(self.after, path)
            )
        return self._parts[path]

    @cached_property
    def is_change(self) -> bool:
        if self.before is ABSENT or self.after is ABSENT:
            return self.before is not self.after
        return not same_json(self.before, self.after)


_ValueChanges = Mapping[str, _ValueChange]
"""The changes to `input` and `item`, by those names. A value that cannot differ is left out."""


def _value_at(value: Any, path: tuple[str, ...]) -> Any:
    try:
        return ValuePath(INPUT, path).find({INPUT: value})
    except LookupError:
        return ABSENT


def _input_changes(run: Run, flow: CompiledFlow, query: PlanFork) -> _ValueChanges:
    """Compare the inputs. An edited flow changes the input too, if it adds a field's default."""
    if not (query.input or query.flow):
        return {}
    given = query.input or run.started.input
    require_loaded([given, run.started.input])
    after = given.value
    if flow.spec.input:
        after = ValueType(flow.spec.input).with_defaults(after)
    return {INPUT: _ValueChange(run.started.input.value, after)}


def _changed_value_reason(targets: Iterable[ValuePath], changes: _ValueChanges) -> str | None:
    for name, path in targets:
        if name in changes and changes[name].at(path).is_change:
            return f"It reads {'.'.join([name, *path])}, which has changed."
    return None


class _StepComparison(NamedTuple):
    """How a step's definition differs between the two flows, in every item and iteration."""

    is_new: bool
    is_rewired: bool
    edited_fields: list[str]
    reads: list[ValuePath]
    files: StepFileUsage


class _ForkPlanner:
    """Goes through the fork's steps in order, and decides which are kept and which run again.

    Only results that took work are copied. Skips, joins, loops and maps then follow from those
    results, as they did in the parent.
    """

    def __init__(
        self,
        history: ParentHistory,
        flow: CompiledFlow,
        start: str,
        files: Mapping[str, StepFileUsage],
    ) -> None:
        self._history = history
        self._flow = flow
        self._start = start
        self._comparisons = _compare_steps(history.run.flow, flow, files)
        self._endings: dict[str, StepEnded] = {}
        self._derived: dict[str, StepStatus] = {}
        self._iterations: dict[str, int] = {}
        self._reruns: dict[str, str] = {}
        self._dropped_bodies: dict[str, str] = {}
        """The reason for each body of which nothing is kept, by its scope."""

    def plan(self, changes: _ValueChanges) -> KeptSteps:
        """Return the kept results, and the reason for each step that runs again."""
        self._keep_scope("", changes)
        for id in self._history.begun():
            scopes = ids.enclosing_scopes(ids.scope_of(id))
            scope = next((key for key in scopes if key in self._dropped_bodies), None)
            if scope and ids.path_of(id) in self._comparisons:
                self._reruns[id] = self._dropped_bodies[scope]
        return KeptSteps(
            endings=self._endings,
            iterations=self._iterations,
            derived=self._derived,
            reruns=self._reruns,
        )

    def _keep_scope(self, scope: str, changes: _ValueChanges) -> bool:
        """Keep what can be kept of one scope. Return whether that is the whole scope."""
        if scope == f"{self._start}.":
            self._dropped_bodies[scope] = f"The fork starts from {self._start}."
            return False
        graph = self._flow.graph_at(scope)
        not_kept = set[str]()
        for node in graph.order:
            id = scope + node.name
            earlier = [graph.nodes[other].name for other in sorted(node.predecessors & not_kept)]
            is_start = self._start in (id, ids.path_of(id))
            if is_start and not self._is_retried_map(id):
                reason: str | None = _STARTING_POINT
            elif earlier:
                reason = f"It follows {scope}{earlier[0]}."
            else:
                reason = self._reason_to_restart(id, node, changes)
            if reason:
                self._drop_bodies(id, 0, f"It is part of {id}, which starts again.")
            elif not node.is_fork:
                reason = self._reason_to_rerun(id, node.step, changes)
                reason = _STARTING_POINT if is_start else reason
            if not reason and not node.is_fork:
                self._keep(id, node.step)
            elif reason:
                not_kept.add(node.id)
                is_start_or_new = is_start or self._comparisons[ids.path_of(id)].is_new
                if is_start_or_new or self._history.has_begun(id):
                    self._reruns.setdefault(id, reason)
        return not not_kept and graph.steps.keys() == self._parent.graph_at(scope).steps.keys()

    def _is_retried_map(self, id: str) -> bool:
        """Return whether the fork starts from this failed map, and so keeps its successes."""
        is_start = self._start in (id, ids.path_of(id))
        return is_start and isinstance(self._flow.step(id), MapStep) and self._history.has_error(id)

    def _reason_to_restart(self, id: str, node: Node, changes: _ValueChanges) -> str | None:
        """Return why nothing of the step can be kept, not even its branches or body."""
        comparison = self._comparisons[ids.path_of(id)]
        if comparison.is_new:
            return "It is new."
        if "kind" in comparison.edited_fields:
            return "Its kind has changed."
        if comparison.is_rewired:
            return "What leads to it has changed."
        if isinstance(node.step, MapStep) and self._history.has_begun(id):
            for name in ("over", "worktree"):
                if name in comparison.edited_fields:
                    return f"Its {name!r} has changed."
            for_all_items = [use.target for use in reference_uses(node.step) if use.field != "over"]
            return _changed_value_reason(for_all_items, changes)
        return None

    def _reason_to_rerun(self, id: str, step: Step, changes: _ValueChanges) -> str | None:
        """Return why the step's result cannot be kept. This also plans the step's body."""
        comparison = self._comparisons[ids.path_of(id)]
        status = self._history.status(id)
        if status == "skipped" and not self._history.has_begun(id):
            return None
        if isinstance(step, MapStep) and (reason := self._keep_items(id, step, changes)):
            return reason
        if isinstance(step, LoopStep) and (reason := self._keep_iterations(id, changes)):
            return reason
        for name in comparison.edited_fields:
            if status != "succeeded" or name not in _FAILURE_FIELDS:
                return f"Its {name!r} has changed."
        if comparison.files.changed_file:
            return f"It uses {comparison.files.changed_file}, which has changed."
        if reason := _changed_value_reason(comparison.reads, changes):
            return reason
        if status is None:
            return "It failed." if self._history.has_error(id) else "It did not finish."
        if status == "failed" and any(map(self._is_retried_map, _enclosing_steps(id))):
            return "It failed."
        if status != "succeeded" and self._is_handled_otherwise(id):
            return "It failed, and what handles its failure has changed."
        return None

    def _keep_items(self, id: str, step: MapStep, changes: _ValueChanges) -> str | None:
        """Plan a map's items, by their place in the list. Return a reason if any is not kept."""
        over = ValuePath.of(step.over.reference)
        count = self._history.body_count(id)
        list_change = changes[over.name].at(over.path) if over.name in changes else None
        if list_change:
            count = min(count, len(list_change.after)) if isinstance(list_change.after, list) else 0
        of_worktree = [use.target for use in item_reference_uses(step)]
        not_kept = []
        for index in range(count):
            scope = ids.body_scope(id, index)
            item_changes = {name: change for name, change in changes.items() if name != ITEM}
            if list_change:
                item_changes[ITEM] = list_change.at((str(index),))
            if _changed_value_reason(of_worktree, item_changes):
                self._dropped_bodies[scope] = "The worktree of its item has changed."
                not_kept.append(scope)
            elif not self._keep_scope(scope, item_changes):
                not_kept.append(scope)
        if list_change and list_change.is_change and not self._has_same_shape(id, list_change):
            return f"Its list, {step.over.reference}, has changed."
        if not_kept:
            return f"Its item {not_kept[0][:-1]} is not kept whole."
        old = self._parent.graph_at(f"{id}.").final_handoffs
        new = self._flow.graph_at(f"{id}.").final_handoffs
        return None if set(old) == set(new) else "The handoffs of its items have changed."

    def _has_same_shape(self, id: str, list_change: _ValueChange) -> bool:
        """Return whether the parent's map ran exactly as many items as the new list has."""
        if not (isinstance(list_change.before, list) and isinstance(list_change.after, list)):
            return False
        return len(list_change.before) == len(list_change.after) == self._history.body_count(id)

    def _keep_iterations(self, id: str, changes: _ValueChanges) -> str | None:
        """Keep a loop's iterations up to the first that is not kept whole, and return why."""
        edited_fields = self._comparisons[ids.path_of(id)].edited_fields
        for index in range(self._history.body_count(id)):
            if "max_iterations" not in edited_fields:
                self._iterations[id] = index + 1
            scope = ids.body_scope(id, index)
            if not self._keep_scope(scope, changes):
                self._drop_bodies(id, index + 1, f"It follows {scope[:-1]}.")
                return f"Its iteration {scope[:-1]} is not kept whole."
        return None

    def _drop_bodies(self, id: str, first: int, reason: str) -> None:
        for index in range(first, self._history.body_count(id)):
            self._dropped_bodies[ids.body_scope(id, index)] = reason

    def _keep(self, id: str, step: Step) -> None:
        ending = self._history.ending(id)
        status = self._history.status(id)
        assert status, "only a step that has ended is kept"
        if ending and status != "skipped" and _is_copied(id, step):
            origin = ending.kept_from or self._history.run.started.run_id
            self._endings[id] = ending.model_copy(update={"kept_from": origin})
        else:
            self._derived[id] = status

    def _is_handled_otherwise(self, id: str) -> bool:
        return list(_failure_handlers(self._parent, id)) != list(_failure_handlers(self._flow, id))

    @property
    def _parent(self) -> CompiledFlow:
        return self._history.run.flow


def _is_copied(id: str, step: Step) -> bool:
    """Return whether a kept step's ending is copied, rather than decided again.

    A terminal step is copied, so that it does not end the fork before the starting step has run. A
    terminal step in a body is decided again, because it must end the fork.
    """
    if isinstance(step, TerminalStep):
        return not ids.scope_of(id)
    return not isinstance(step, ParallelStep | BodyStep)  # These follow from other steps.


def _enclosing_steps(id: str) -> Iterator[str]:
    return (ids.owner_of(scope)[0] for scope in ids.enclosing_scopes(ids.scope_of(id)) if scope)


def _failure_handlers(flow: CompiledFlow, id: str) -> Iterator[object]:
    """Yield each `on_fail` that could catch a step's failure: its own, then those around it."""
    node = flow.node(id)
    scope = ids.scope_of(id)
    yield vars(node.step).get("on_fail")
    for join in node.branch_of:
        yield from _failure_handlers(flow, scope + join.name)
    if scope:
        yield from _failure_handlers(flow, ids.owner_of(scope)[0])


def _compare_steps(
    before: CompiledFlow, after: CompiledFlow, files: Mapping[str, StepFileUsage]
) -> dict[str, _StepComparison]:
    """Compare each step of `after` with the step that has its path in `before`."""
    old_graphs = {graph.path: graph for graph in before.graph.with_bodies()}
    comparisons = {}
    for graph, name, step in after.graph.walk():
        path = graph.path + name
        file_use = files.get(path, StepFileUsage())
        reads = [*paths_read(step)] if not isinstance(step, MapStep) else []
        if file_use.reads_input:
            reads.append(ValuePath(INPUT))
        old_graph = old_graphs.get(graph.path)
        if old_graph and (old := old_graph.steps.get(name)):
            is_rewired = _edges(old_graph, name) != _edges(graph, name)
            edited = _edited_fields(old, step)
            if _validators_digest(before, path) != _validators_digest(after, path):
                edited.append("output")
            is_new = False
        else:
            is_rewired = True
            edited = []
            is_new = True
        comparisons[path] = _StepComparison(is_new, is_rewired, edited, reads, file_use)
    return comparisons


def _edited_fields(before: Step, after: Step) -> list[str]:
    """Return the options that differ. All count unless ignored, so a new option is safe."""
    names = (name for name in vars(after) if name not in _IGNORED_FIELDS)
    return [name for name in names if vars(before).get(name) != vars(after)[name]]


def _validators_digest(flow: CompiledFlow, path: str) -> str | None:
    return flow.spec.code.digests.get(path) if flow.spec.code else None


def _edges(graph: Graph, name: str) -> object:
    entry = graph.entry(name)
    return (
        entry.predecessors,
        entry.routed_from,
        set(entry.step.depends_on),
        graph.required_handoffs[name],
    )
