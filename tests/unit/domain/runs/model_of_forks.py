"""What a fork keeps, found by asking of each result what it depends on. See `model.py`."""

import re
from functools import cache
from math import ceil

from tests.unit.domain.runs.model import WORK, Model, copy_of, holder_of, split


def path_of(id):
    return re.sub(r"\[\d+\]", "", id)


def fork_of(parent, start):
    past, finished = Past(parent, start), parent.kept | parent.results
    kept = {id: it for id, it in finished.items() if it.status != "skipped" and past.is_copied(id)}
    fork = Model(parent.steps, parent.slots, kept)
    pending = list(parent.steps)
    while pending:
        if not past.starts_afresh(id := pending.pop()):
            bodies = past.bodies_of(id)
            pending += [part for body in bodies for part in body]
            if bodies and (each := past.step_of(id).get("max_iterations")):
                whole = sum(not any(map(past.ends_afresh, body)) for body in bodies)
                fork.iterations_kept[id] = min(whole + 1, len(bodies))
                fork.allowed[id] = ceil(fork.iterations_kept[id] / each) * each
    return fork


class Past:
    """The parent's steps, with those that it keeps as a fork itself and has not come to."""

    def __init__(self, parent, start):
        self.parent, self.start = parent, start
        self.redone = parent.to_redo() | (parent.redone - parent.results.keys())
        self.starts_afresh, self.ends_afresh = cache(self._starts_afresh), cache(self._ends_afresh)

    def step_of(self, id):
        scope, _ = split(id)
        return (
            self.parent.flow.get(id)
            or copy_of(self.step_of(holder_of(scope)[0])["body"], scope)[id]
        )

    def bodies_of(self, id):
        count = len(self.parent.bodies.get(id, ()))
        if id not in self.parent.results:
            inside = [kept[len(id) + 1 :] for kept in self.parent.kept if kept.startswith(f"{id}[")]
            ahead = [int(rest.partition("]")[0]) + 1 for rest in inside]
            count = max(count, self.parent.iterations_kept.get(id, 0), *ahead)
        return [[f"{id}[{at}].{name}" for name in self.step_of(id)["body"]] for at in range(count)]

    def is_copied(self, id):
        kind = self.step_of(id)["kind"]
        took_work = kind in (*WORK, "ask", "wait") or (kind == "terminal" and "." not in id)
        return took_work and not self.ends_afresh(id)

    def has_failed(self, id):
        result = self.parent.results.get(id) or self.parent.kept.get(id)
        return bool(result) and result.status == "failed"

    def is_retried(self, id):
        """A fork from a map that has failed runs only the failures in it again."""
        is_a_start = self.start in (id, path_of(id)) and self.step_of(id)["kind"] == "map"
        return is_a_start and (self.has_failed(id) or id in self.parent.halted)

    def _starts_afresh(self, id):
        step, (scope, _) = self.step_of(id), split(id)
        begun_by, earlier = list(step["parallels"]), [*step["depends_on"], *step["routers"]]
        if scope:
            holder, index = holder_of(scope)
            begun_by.append(holder)
            if index and self.step_of(holder)["kind"] == "loop":
                earlier += self.bodies_of(holder)[index - 1]
        is_the_start = self.start in (id, path_of(id)) and not self.is_retried(id)
        is_the_start |= self.start == scope[:-1]
        return is_the_start or any(
            [*map(self.starts_afresh, begun_by), *map(self.ends_afresh, earlier)]
        )

    def _ends_afresh(self, id):
        parts = [*self.step_of(id)["branches"], *(p for body in self.bodies_of(id) for p in body)]
        holders = [holder for holder, _ in self.parent.around(id)]
        if self.is_retried(id) or (self.has_failed(id) and any(map(self.is_retried, holders))):
            return True
        return id in self.redone or self.starts_afresh(id) or any(map(self.ends_afresh, parts))
