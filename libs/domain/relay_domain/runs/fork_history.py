"""Reads a fork's parent: which steps have begun, and which have a result that stands.

`fork_plan` uses this module. A parent that is itself a fork may not have reached all the results
that it keeps, and those results count too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from relay_domain.runs.decide.lifecycle import steps_to_reopen
from relay_domain.runs.state import Run
from relay_flows import ids
from relay_proto.runs.events import StepEnded
from relay_proto.runs.values import StepStatus


@dataclass
class ParentHistory:
    """The results of a fork's parent, including those that the parent keeps from its own."""

    run: Run

    def ending(self, id: str) -> StepEnded | None:
        """Return the step's checkpoint, unless a resume would run the step again."""
        if id in self._to_reopen:
            return None
        ending = self.run.steps[id].ending if id in self.run.steps else None
        return ending if ending and not ending.halts else self.run.kept(id)

    def status(self, id: str) -> StepStatus | None:
        """Return how the step ended, or None if it has no result that stands."""
        if ending := self.ending(id):
            return ending.status
        if id in self._to_reopen or id in self.run.reopened:
            return None
        return self.run.kept_steps.derived.get(id)

    def has_error(self, id: str) -> bool:
        """Return whether the step itself failed, and was not just cut off by the run's end."""
        ending = self.run.steps[id].ending if id in self.run.steps else None
        return bool(ending and ending.error) or self.status(id) == "failed"

    def has_begun(self, id: str) -> bool:
        """Return whether the step, or any of its bodies, has started."""
        if id in self.run.steps and self.run.steps[id].status not in ("pending", "skipped"):
            return True
        return self.status(id) not in (None, "skipped") or self.body_count(id) > 0

    def begun(self) -> Iterator[str]:
        """Yield the id of every step that has begun."""
        return filter(self.has_begun, dict.fromkeys([*self.run.steps, *self._kept_ids]))

    def knows(self, id: str) -> bool:
        """Return whether the parent has a step or a body with this id."""
        if id in self.run.steps or f"{id}." in self.run.scopes:
            return True
        return any(ids.is_within(kept, id) for kept in self._kept_ids)

    def body_count(self, id: str) -> int:
        """Count the items or iterations of a map or a loop that have begun."""
        count = self.run.expansions[id].started if id in self.run.expansions else 0
        return count if self.ending(id) else max(count, self._kept_body_counts.get(id, 0))

    @cached_property
    def _to_reopen(self) -> set[str]:
        return set(steps_to_reopen(self.run))

    @cached_property
    def _kept_ids(self) -> list[str]:
        return [*self.run.kept_steps.endings, *self.run.kept_steps.derived]

    @cached_property
    def _kept_body_counts(self) -> dict[str, int]:
        counts = dict(self.run.kept_steps.iterations)
        for id in self._kept_ids:
            for scope in filter(None, ids.enclosing_scopes(ids.scope_of(id))):
                owner, index = ids.owner_of(scope)
                counts[owner] = max(counts.get(owner, 0), index + 1)
        return counts
