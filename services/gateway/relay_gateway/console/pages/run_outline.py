"""The outline of a run, from which the templates of its page draw the graph and the timeline.

A run may have many thousands of steps, so each part is paged.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from relay_domain.runs.state import Run
from relay_domain.runs.views import blocked_by, step_tally, step_wait, steps_in_order
from relay_flows import ids
from relay_flows.graph import Node
from relay_gateway.console.drawings import GraphDrawing, Timeline, draw_graph
from relay_gateway.console.formatting import Window, paginate
from relay_proto.runs.values import StepStatus
from relay_proto.runs.views import StepCounts, StepWait
from relay_proto.spend import Spend, SpendTotal

NODES_PER_PAGE = 60
ROWS_PER_PAGE = 50
BODIES_PER_PAGE = 200
DELAYED_STEPS_SHOWN = 5
NORMAL_QUEUE_TIME = timedelta(seconds=3)
"""Every step is queued for a moment, which is not worth a banner."""
_STATUS_PRIORITY: tuple[StepStatus, ...] = (
    "running",
    "waiting",
    "failed",
    "cancelled",
    "pending",
    "succeeded",
    "skipped",
)
"""A body shows the first of these statuses that any of its steps has."""


class BodySummary(NamedTuple):
    """One body: an iteration of a loop, or an item of a map."""

    number: int
    status: StepStatus
    step: str
    """The step that has that status."""


@dataclass
class RunOutline:
    """A run's state, arranged around the step that the reader has selected."""

    run: Run
    selected: str | None
    """The id of a step that the run has."""
    now: datetime

    @property
    def scope(self) -> str:
        """The body whose graph is shown, which is the body that has the selected step."""
        return ids.scope_of(self.selected or "")

    @property
    def breadcrumbs(self) -> list[tuple[str, int]]:
        """The loops and maps around the scope, outermost first, each with its body's number."""
        innermost_first = [
            ids.owner_of(scope) for scope in ids.enclosing_scopes(self.scope) if scope
        ]
        return innermost_first[::-1]

    @cached_property
    def status_counts(self) -> Counter[str]:
        """The number of steps that have each status."""
        return Counter(step.status for step in self.run.steps.values())

    @cached_property
    def tally(self) -> StepCounts:
        """The steps that have failed or were skipped."""
        return step_tally(self.run)

    @property
    def delayed_steps(self) -> list[tuple[str, StepWait]]:
        """The first steps that wait on a limit or a retry, or have long waited for a slot."""
        candidates = chain(self.run.delayed, self.run.queued, self.run.ready)
        delayed = []
        for id in islice(candidates, DELAYED_STEPS_SHOWN):
            wait = self.wait_of(id)
            if wait and (wait.until or self.now - wait.since > NORMAL_QUEUE_TIME):
                delayed.append((id, wait))
        return delayed

    def wait_of(self, id: str) -> StepWait | None:
        """Return what a step waits for before it can start, if anything."""
        return step_wait(self.run, id)

    def blockers_of(self, id: str) -> tuple[str, ...]:
        """Return the steps because of which a step was skipped."""
        return blocked_by(self.run, id)

    @cached_property
    def total_cost(self) -> SpendTotal:
        """The cost of the whole run."""
        return SpendTotal.of(spend for spends in self._spends_by_model.values() for spend in spends)

    @property
    def cost_by_model(self) -> dict[str, SpendTotal]:
        """The cost of the run for each model."""
        return {model: SpendTotal.of(spends) for model, spends in self._spends_by_model.items()}

    def cost_of(self, id: str) -> SpendTotal | None:
        """Return a step's cost, or None if it used no model."""
        spends = self.run.steps[id].spend
        return SpendTotal.of(spends) if spends else None

    def nodes(self, start: int | None) -> Window[Node]:
        """Return a page of the scope's nodes: from `start`, or else around the selected step."""
        nodes = self.run.flow.graph_at(self.scope).order
        step_ids = [self.scope + node.id for node in nodes]
        return paginate(nodes, NODES_PER_PAGE, self._index_to_show(step_ids, start))

    def drawing(self, nodes: Window[Node]) -> GraphDrawing:
        """Lay out a page of nodes."""
        return draw_graph(nodes.shown)

    def rows(self, start: int | None, status: StepStatus | None) -> Window[str]:
        """Return a page of step ids for the timeline, optionally of one status only."""
        step_ids = [
            id
            for id in steps_in_order(self.run, "")
            if status is None or self.run.steps[id].status == status
        ]
        return paginate(step_ids, ROWS_PER_PAGE, self._index_to_show(step_ids, start))

    def timeline(self, rows: Window[str]) -> Timeline:
        """Return the timeline that spans the attempts of a page of steps."""
        attempts = [attempt for id in rows.shown for attempt in self.run.steps[id].attempts]
        return Timeline.of(attempts, self.now)

    def bodies(self, start: int) -> Window[BodySummary]:
        """Return a page of the bodies of the selected loop or map."""
        scopes = paginate(list(self.run.body_scopes(self.selected or "")), BODIES_PER_PAGE, start)
        summaries = [self._summarize_body(scope) for scope in scopes.shown]
        return Window(summaries, scopes.start, scopes.total, scopes.size)

    def _summarize_body(self, scope: str) -> BodySummary:
        step_ids = [scope + name for name in self.run.flow.graph_at(scope).steps]
        step_id = min(step_ids, key=lambda id: _STATUS_PRIORITY.index(self.run.steps[id].status))
        _, number = ids.owner_of(scope)
        return BodySummary(number, self.run.steps[step_id].status, step_id)

    def _index_to_show(self, step_ids: list[str], start: int | None) -> int:
        if start is not None:
            return start
        return step_ids.index(self.selected) if self.selected in step_ids else 0

    @cached_property
    def _spends_by_model(self) -> dict[str, list[Spend]]:
        by_model: dict[str, list[Spend]] = {}
        for step in self.run.steps.values():
            for spend in step.spend:
                by_model.setdefault(spend.model, []).append(spend)
        return by_model
