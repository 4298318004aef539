"""What the page of a run lists. A run may have many thousands of steps, so each part is paged."""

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
from relay_gateway.console import drawings as graph
from relay_gateway.console.drawings import Timeline
from relay_gateway.console.formatting import Window, paginate
from relay_proto.runs.values import StepStatus
from relay_proto.runs.views import StepCounts, StepWait
from relay_proto.spend import Spend, SpendTotal

NODES, ROWS, BODIES = 60, 50, 200
WAITS = 5
BRIEF = timedelta(seconds=3)
"""Every step is queued for a moment, which is not worth a banner."""
_MOST_TELLING: tuple[StepStatus, ...] = (
    *("running", "waiting", "failed", "cancelled"),
    *("pending", "succeeded", "skipped"),
)


class Body(NamedTuple):
    """An iteration of a loop, or an item of a map."""

    number: int
    status: StepStatus
    step: str
    """The one that has that status."""


@dataclass
class Outline:
    run: Run
    selected: str | None
    """A step that the run has."""
    now: datetime

    @property
    def scope(self) -> str:
        """The graph is that of the body which has the selected step."""
        return ids.scope_of(self.selected or "")

    @property
    def holders(self) -> list[tuple[str, int]]:
        """The loops and maps around the scope, the outermost first."""
        return [ids.owner_of(scope) for scope in ids.enclosing_scopes(self.scope) if scope][::-1]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(step.status for step in self.run.steps.values())

    @cached_property
    def tally(self) -> StepCounts:
        return step_tally(self.run)

    @property
    def held_up(self) -> list[tuple[str, StepWait]]:
        """The first steps that wait on a limit or a retry, or have long waited for a slot."""
        steps = islice(chain(self.run.delayed, self.run.queued, self.run.ready), WAITS)
        waits = [(id, wait) for id in steps if (wait := self.waiting(id))]
        return [(id, wait) for id, wait in waits if wait.until or self.now - wait.since > BRIEF]

    def waiting(self, id: str) -> StepWait | None:
        return step_wait(self.run, id)

    def blocked_by(self, id: str) -> tuple[str, ...]:
        return blocked_by(self.run, id)

    @cached_property
    def total(self) -> SpendTotal:
        return SpendTotal.of(spend for spends in self._spends.values() for spend in spends)

    @property
    def models(self) -> dict[str, SpendTotal]:
        return {model: SpendTotal.of(spends) for model, spends in self._spends.items()}

    def cost_of(self, id: str) -> SpendTotal | None:
        return SpendTotal.of(spends) if (spends := self.run.steps[id].spend) else None

    def nodes(self, start: int | None) -> Window[Node]:
        order = self.run.flow.graph_at(self.scope).order
        return paginate(order, NODES, self._place([self.scope + node.id for node in order], start))

    def drawing(self, nodes: Window[Node]) -> graph.Drawing:
        return graph.draw_graph(nodes.shown)

    def rows(self, start: int | None, only: StepStatus | None) -> Window[str]:
        steps = [
            id for id in steps_in_order(self.run, "") if only in (None, self.run.steps[id].status)
        ]
        return paginate(steps, ROWS, self._place(steps, start))

    def timeline(self, rows: Window[str]) -> Timeline:
        return Timeline.of((a for id in rows.shown for a in self.run.steps[id].attempts), self.now)

    def bodies(self, start: int) -> Window[Body]:
        """Of the selected step."""
        scopes = paginate(list(self.run.body_scopes(self.selected or "")), BODIES, start)
        return Window([self._body(scope) for scope in scopes.shown], *scopes[1:])

    def _body(self, scope: str) -> Body:
        steps = [scope + name for name in self.run.flow.graph_at(scope).steps]
        step = min(steps, key=lambda id: _MOST_TELLING.index(self.run.steps[id].status))
        return Body(ids.owner_of(scope)[1], self.run.steps[step].status, step)

    def _place(self, steps: list[str], start: int | None) -> int:
        if start is None:
            return steps.index(self.selected) if self.selected in steps else 0
        return start

    @cached_property
    def _spends(self) -> dict[str, list[Spend]]:
        by_model: dict[str, list[Spend]] = {}
        for step in self.run.steps.values():
            for spend in step.spend:
                by_model.setdefault(spend.model, []).append(spend)
        return by_model
