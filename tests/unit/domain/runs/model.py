"""The rules of a run, as plainly as they can be put. It shares no code with the decider.

A flow is a dict of steps, each the arguments of its constructor plus `kind`. When a body starts, a
copy of its steps joins the flow, under ids like `b[0].ba`. The model keeps only how steps ended,
and works out all else afresh. It leaves one choice to the decider: the order in which it takes the
steps that are due.
"""

import re
from datetime import timedelta
from typing import Any, NamedTuple

WORK = ("prompt", "script", "branch")
INPUT = {"none": [], "one": [7], "two": [7, 8], "three": [7, 8, 9], "text": "no list"}


class Result(NamedTuple):
    status: str
    continued: bool = False
    route: str | None = None
    value: Any = None
    code: int | None = None  # An exit code other than 0, where that was no failure of the step.
    fails_body: bool = False


def split(id):
    """`b[0].ba` is `ba` in the scope `b[0].`."""
    return re.fullmatch(r"(.*\.|)(\w+)", id).groups()


def holder_of(scope):
    holder, index = re.fullmatch(r"(.*)\[(\d+)\]\.", scope).groups()
    return holder, int(index)


def copy_of(steps, scope):
    """Each step by its id, with the ids of those that have an edge to it."""

    def routes(step):
        return {*step.get("on_exit", {}).values(), step.get("on_fail"), step.get("on_all_complete")}

    return {
        scope + name: step
        | {
            "depends_on": [scope + other for other in step["depends_on"]],
            "branches": [scope + other for other in step.get("branches", ())],
            "routers": [scope + other for other in steps if name in routes(steps[other])],
            "parallels": [scope + p for p in steps if name in steps[p].get("branches", ())],
        }
        for name, step in steps.items()
    }


class Model:
    def __init__(self, steps, slots, kept=()):
        self.steps, self.slots, self.now = steps, slots, None
        self.kept = dict(kept)  # The results that a fork starts with.
        self.iterations_kept = {}
        self.allowed = {}  # How many iterations a loop may take, if not its own number.
        self.flow, self.results, self.attempts, self.since_resume = {}, {}, {}, {}
        self.halted = set()  # Steps that stopped the run, or failed with tries left as it stopped.
        self.forks = {}
        self.bodies = {}  # For each loop and map that has begun, the ids in each of its bodies.
        self.waiting = {}  # The steps that ask or sleep, with their deadlines.
        self.ran_out, self.redone = set(), set()
        self.stop = None
        self._add(steps, "")

    def _add(self, steps, scope):
        added = copy_of(steps, scope)
        self.flow |= added
        for id in added:
            self.attempts[id], self.since_resume[id] = [], []
        return list(added)

    # The graph

    def parallels_of(self, name):
        return self.flow[name]["parallels"]

    def before(self, name):
        return [*self.flow[name]["depends_on"], *self.flow[name]["routers"]]

    def around(self, id):
        """The loops and maps that hold a step, the innermost first, each with its index there."""
        while scope := split(id)[0]:
            id, index = holder_of(scope)
            yield id, index

    # Values

    def latest(self, name, under):
        """The last value of a step of this name, among the ids that start with `under`."""
        ids = [id for id in self.flow if id.startswith(under) and split(id)[1] == name]
        for id in reversed(ids):
            if any(self.withholds(holder, name) for holder, _ in self.around(id)):
                return None
            if id in self.results and self.results[id].value is not None:
                return self.results[id].value
        return None

    def withholds(self, loop, name):
        """Whether a loop has ended, and the last to try for the handoff did not write it."""
        if self.flow[loop]["kind"] != "loop" or self.status_of(loop) in (None, "skipped"):
            return False
        tried = [
            id
            for id in self.flow
            if id.startswith(f"{loop}[") and split(id)[1] == name and self._tried(id)
        ]
        return bool(tried) and self.results[tried[-1]].value is None

    def _tried(self, id):
        return self.status_of(id) != "skipped" or self.failed_around(id) or self.carried(id)

    def status_of(self, id):
        return self.results[id].status if id in self.results else None

    def writer(self, id, handoff):
        """The step of that name, or the loop that holds it, as seen from `id`."""
        scopes = [split(id)[0], *(split(holder)[0] for holder, _ in self.around(id))]
        return next(s + n for s in scopes for n in (handoff, handoff[:-1]) if s + n in self.flow)

    def seen_by(self, id):
        maps = [(h, index) for h, index in self.around(id) if self.flow[h]["kind"] == "map"]
        seen, item = {}, ""
        for holder, index in maps[:1]:
            seen, item = {"item": self.items(holder)[index], "index": index}, f"{holder}[{index}]."
        for entry in self.flow[id].get("context_from", ()):
            name = entry.removesuffix("?")
            seen[name] = self.latest(name, self.writer(id, name) if name == entry else item)
        return {name: value for name, value in seen.items() if value is not None}

    def items(self, id):
        return INPUT[self.flow[id]["over"].removeprefix("input.")]

    def conversation(self, id):
        """The session, and the item of each map that holds all the steps of that session."""

        def maps_around(steps, maps):
            for name, step in steps.items():
                if step.get("session") == session:
                    yield maps
                yield from maps_around(step.get("body", {}), maps + [name] * ("over" in step))

        if not (session := self.flow[id].get("session")):
            return None
        shared = set.intersection(*map(set, maps_around(self.steps, [])))
        return session, *(item for item in self.around(id) if split(item[0])[1] in shared)

    # Which steps run

    def verdict(self, name):
        """True if the step runs, False if it is skipped, None while it waits."""
        step, parallels = self.flow[name], self.parallels_of(name)
        if any(p not in self.results for p in self.before(name)):
            return None
        if any(p not in self.forks for p in parallels):
            return None
        if self.failed_around(name) and name not in self.kept:
            return False
        if self.lacking(name) or self.blocked(name):
            return False
        if parallels or step["routers"]:
            return bool(self.routed_by(name) or self.started_by(name) or self.detours_taken(name))
        return not step["depends_on"] or any(self.results[p].continued for p in step["depends_on"])

    def routed_by(self, name):
        routers = [r for r in self.flow[name]["routers"] if r in self.results]
        return [r for r in routers if self.results[r].route == split(name)[1]]

    def started_by(self, name):
        return [p for p in self.parallels_of(name) if self.forks.get(p)]

    def detours_taken(self, name):
        step = self.flow[name]
        done = [d for d in step["depends_on"] if self.results[d][:2] == ("succeeded", True)]
        cuts = [("routers", r) for r in step["routers"]]
        cuts += [("parallels", p) for p in step["parallels"]]
        return [d for d in done if any(not self.could_run(d, cut) for cut in cuts)]

    def could_run(self, name, cut):
        """Whether any run could come to the step, if the routes of one step were cut."""
        step = self.flow[name]
        needed = [self.writer(name, h) for h in step.get("context_from", ()) if h[-1] != "?"]
        if not all(self.could_run(w, cut) for w in needed if split(w)[0] == split(name)[0]):
            return False
        routes = [(kind, other) for kind in ("routers", "parallels") for other in step[kind]]
        if routes:
            return any(self.could_run(route[1], cut) for route in routes if route != cut)
        ways = [d for d in step["depends_on"] if self._could_continue(d)]
        return not ways or any(self.could_run(d, cut) for d in ways)

    def _could_continue(self, name):
        after_exits = [self.way_after(name, code) for code in (0, 1, 2, 3)]
        return "continue" in (*after_exits, self.flow[name].get("on_fail"))

    def lacking(self, name):
        """The writers of the handoffs that it needs, and is skipped without."""
        needed = [h for h in self.flow[name].get("context_from", ()) if h[-1] != "?"]
        return [self.writer(name, h) for h in needed if self._lacks(self.writer(name, h), h)]

    def _lacks(self, writer, handoff):
        if self.flow[writer]["kind"] == "loop":
            return self.latest(handoff, writer) is None
        in_a_body = "." in writer
        return self.status_of(writer) == "skipped" or (in_a_body and self.limped_on(writer))

    # What a failure blocks

    def limped_on(self, name):
        """Whether it continued, though a failure had cost it a handoff."""
        result = self.results.get(name)
        if not result or not result.continued or result.value is not None:
            return False
        inside = {split(id)[1] for id in self.flow if id.startswith(f"{name}[")}
        withheld = any(self.withholds(name, h) for h in inside if h in self._hands_on(name))
        return result.status == "failed" or bool(result.code) or withheld

    def _hands_on(self, loop):
        def names(step):
            for name, inner in step["body"].items() if step["kind"] == "loop" else ():
                yield from [name] * ("output" in inner)
                yield from names(inner)

        return set(names(self.flow[loop]))

    def catchers(self, name):
        """The `on_fail` of the nearest parallel steps around it that have one."""
        ways = [(p, self.flow[p]["on_fail"]) for p in self.started_by(name)]
        return [c for p, way in ways for c in (self.catchers(p) if way == "abort" else [way])]

    def handlers(self, name):
        """None, unless the step ended in a failure that blocks."""
        result, scope = self.results.get(name), split(name)[0]
        if not result or result.continued:
            return None
        is_failure = result.status == "failed" or (
            result.code and self.flow[name]["kind"] == "script"
        )
        ways = [result.route] if result.route else self.catchers(name)
        return [scope + way for way in ways] if is_failure and "continue" not in ways else None

    def blocked(self, name):
        return self.unlifted(name, [*self.flow[name]["depends_on"], *self.routed_by(name)])

    def unlifted(self, name, sources, as_join=False):
        failures = {failure for source in sources for failure in self.carried(source)}
        return {failure for failure in failures if not self.lifted(failure, name, as_join)}

    def carried(self, name):
        """The failures that a settled step passes on to those after it."""
        step, status = self.flow[name], self.status_of(name)
        if self.handlers(name) is not None:
            return {name}
        if step["kind"] == "parallel" and status in ("succeeded", "skipped"):
            from_branches = self.unlifted(name, step["branches"], as_join=True)
            return from_branches | (set() if self.forks[name] else self._skipped_for(name))
        return self._skipped_for(name) if status == "skipped" else set()

    def _skipped_for(self, name):
        failures = self.unlifted(name, self.before(name))
        for parallel in self.parallels_of(name):
            if self.forks.get(parallel) is False:
                failures |= {f for f in self._skipped_for(parallel) if not self.lifted(f, name)}
        return failures | set(filter(self.limped_on, self.lacking(name)))

    def lifted(self, failure, name, as_join=False):
        followed = self.came_from(name, as_join)
        if self.limped_on(failure):
            return failure in followed
        for handler in self.handlers(failure) or ():
            if self._is_or_is_in(name, handler):
                return True
            if self.handlers(handler) is not None:
                if self.lifted(handler, name, as_join):
                    return True
            elif handler in followed and self.status_of(handler) == "succeeded":
                return True
        return False

    def _is_or_is_in(self, name, other):
        return name == other or any(self._is_or_is_in(p, other) for p in self.started_by(name))

    def came_from(self, name, as_join):
        """The steps that ran, from which a path of steps that ran leads to this one."""
        found, is_parallel = set(), self.flow[name]["kind"] == "parallel"
        earlier = list(self.flow[name]["branches"]) if as_join else []
        if not (as_join and is_parallel and not self.forks[name]):
            earlier += self.before(name)
            for parallel in self.started_by(name):
                found |= self.came_from(parallel, as_join=False)
        for other in earlier:
            if self.status_of(other) not in (None, "skipped"):
                found |= {other} | self.came_from(other, as_join=True)
        return found

    def has_failed(self, scope):
        return any(it.fails_body for id, it in self.results.items() if split(id)[0] == scope)

    def failed_around(self, name):
        """Whether its item or iteration has failed, or one that holds it."""
        return any(self.has_failed(f"{holder}[{index}].") for holder, index in self.around(name))

    def is_open(self, name):
        return name not in self.results and name not in self.halted

    def is_running(self, name):
        return self.attempts[name][-1:] == ["running"]

    def running(self):
        return {name for name in self.flow if self.is_running(name)}

    def asking(self):
        return [] if self.ended else [n for n in self.waiting if self.flow[n]["kind"] == "ask"]

    def is_due(self, name):
        """Whether it wants an attempt."""
        idle = self.is_open(name) and not self.is_running(name) and name not in self.kept
        return idle and self.flow[name]["kind"] in WORK and bool(self.verdict(name))

    def due(self):
        return set(filter(self.is_due, self.flow))

    def instant(self):
        """The steps that something can happen to with no attempt."""
        return set(filter(self.next_for, self.flow))

    def next_for(self, name):
        if not self.is_open(name):
            return None
        if name in self.forks:
            return self._join(name)
        if name in self.bodies:
            return self._next_body(name)
        if self.is_running(name):
            return None
        if name in self.waiting:
            return "skipped" if self.failed_around(name) else self._deadline(name)
        if (verdict := self.verdict(name)) is None:
            return None
        if self.flow[name]["kind"] == "parallel":
            return "forked" if verdict else "passed over"
        return self._begin(name) if verdict else "skipped"

    def _begin(self, name):
        step = self.flow[name]
        if name in self.kept:
            return "kept"
        if step["kind"] == "terminal":
            return "failed" if step["exit_code"] else "succeeded"
        if step["kind"] in WORK:
            return "failed" if self.since_resume[name].count("lost") > 3 else None
        if step["kind"] == "map" and not isinstance(self.items(name), list):
            return "failed"
        return "opened" if "body" in step else "waiting"

    def _join(self, name):
        branches = self.flow[name]["branches"]
        if not all(branch in self.results for branch in branches):
            return None
        if not self.forks[name] or self.failed_around(name):
            return "skipped"
        return (
            "failed" if any(self.results[b].status == "failed" for b in branches) else "succeeded"
        )

    def _next_body(self, name):
        step, bodies = self.flow[name], self.bodies[name]
        active = sum(any(id not in self.results for id in body) for body in bodies)
        if self.failed_around(name):
            return None if active else "skipped"
        failed = self.failed_bodies(name)
        if step["kind"] == "map":
            if len(bodies) < len(self.items(name)):
                return "body" if active < (step["concurrency"] or self.slots) else None
            return None if active else "failed" if failed else "succeeded"
        if active or failed:
            return None if active else "failed"
        if (self.latest(step["until"]["from"].split(".")[1], f"{name}[") or {}).get("pass"):
            return "succeeded"
        return "body" if len(bodies) < self.allowed.get(name, step["max_iterations"]) else "failed"

    def failed_bodies(self, name):
        bodies = self.bodies.get(name, ())
        return [body for body in bodies if self.has_failed(split(body[0])[0])]

    def _deadline(self, name):
        step, deadline = self.flow[name], self.waiting[name]
        if not deadline or deadline > self.now:
            return None
        in_time = step["kind"] == "wait" and step["seconds"] <= (step["timeout"] or 1e9)
        return "succeeded" if in_time else "failed"

    def happen(self, name, what, value=None):
        step = self.flow[name]
        self.waiting.pop(name, None)
        if what in ("forked", "passed over"):
            self.forks[name] = what == "forked"
        elif what == "opened":
            self.bodies[name] = []
        elif what == "body":
            self.bodies[name].append(self._add(step["body"], f"{name}[{len(self.bodies[name])}]."))
        elif what == "waiting":
            limits = [time for time in (step.get("seconds"), step["timeout"]) if time is not None]
            self.waiting[name] = self.now + timedelta(seconds=min(limits)) if limits else None
        elif what in ("kept", "skipped"):
            self.results[name] = self.kept[name] if what == "kept" else Result("skipped")
        elif step["kind"] == "terminal" and what == "succeeded":
            self.results[name], self.stop = Result("succeeded"), "succeeded"
        elif what == "failed":
            self.abort(name) if step["kind"] == "terminal" else self.fail(name, value)
        else:
            self.results[name] = Result("succeeded", True, step.get("on_all_complete"), value)

    # Failures

    def is_caught(self, name):
        return self.flow[name]["on_fail"] != "abort" or bool(self.catchers(name))

    def aborts(self, name):
        return not any(map(self.is_caught, [name, *(holder for holder, _ in self.around(name))]))

    def fail(self, name, value=None):
        way = self.flow[name]["on_fail"]
        if self.flow[name]["kind"] == "loop" and not self.failed_bodies(name):
            self.ran_out.add(name)
        if self.aborts(name):
            self.abort(name)
        else:
            route = None if way in ("continue", "abort") else way
            fails_body = not self.is_caught(name)
            self.results[name] = Result("failed", way == "continue", route, value, None, fails_body)

    def abort(self, name):
        self.halted.add(name)
        if self.stop in (None, "succeeded"):
            self.stop = "failed"

    # What happens to a run

    def way_after(self, name, code):
        on_exit = self.flow[name].get("on_exit", {})
        return on_exit.get(code, on_exit.get("default", None if code else "continue"))

    def start(self, name):
        self.attempts[name].append("running")

    def lose(self, name):
        self.attempts[name][-1] = "lost"
        self.since_resume[name].append("lost")

    def rate_limit(self, name):
        self.attempts[name][-1] = "limited"
        if self.stop:
            self.fail(name) if self.stop == "succeeded" else self.abort(name)

    def exit(self, name, number, code, value):
        way = self.way_after(name, code)
        on_time = self.attempts[name][number - 1] == "running"
        unreplaced = number == len(self.attempts[name]) and self.is_open(name) and not self.ended
        if way not in (None, "abort") and (on_time or unreplaced):
            self.attempts[name][-1] = "succeeded"
            route = None if way == "continue" else way
            self.results[name] = Result("succeeded", way == "continue", route, value, code or None)
        elif on_time:
            self.attempts[name][-1] = "failed"
            self.since_resume[name].append("failed")
            spent = self.since_resume[name].count("failed") > self.flow[name]["max_retries"]
            if way != "abort" and (spent or self.stop == "succeeded"):
                self.fail(name)
            elif way == "abort" or self.stop:
                self.abort(name)

    @property
    def ended(self):
        if self.stop:
            return not self.running()
        return len(self.results) == len(self.flow)

    @property
    def status(self):
        if self.ended:
            return self.stop or "succeeded"
        only_asks = self.waiting and len(self.asking()) == len(self.waiting)
        return "paused" if only_asks and not (self.running() or self.due()) else "running"

    def cancel(self):
        if not self.ended:
            self.stop = "cancelled"

    def resume(self):
        if self.status not in ("failed", "cancelled"):
            return
        for name in self.to_redo():
            self.redone.add(name)
            self.results.pop(name, None)
            self.kept.pop(name, None)
            if self.forks.get(name) is False:
                del self.forks[name]
        for name in self.ran_out - self.results.keys():
            self.allowed[name] = len(self.bodies[name]) + self.flow[name]["max_iterations"]
            self.ran_out.remove(name)
        self.stop, self.halted, self.waiting = None, set(), {}
        self.since_resume = {name: [] for name in self.flow}

    def to_redo(self):
        """The branches whose failure would stop the run again, and the skips that they caused."""
        cut = self.flow.keys() - self.results.keys() if self.ended else self.halted
        doomed = [p for p in cut if self.forks.get(p) and self.aborts(p)]
        again = {branch for p in doomed for branch in self._failed_branches(p)}
        while more := {n for n in self.flow.keys() - again if self._skipped_by(n, again)}:
            again |= more
        for name in again | self.halted:
            if self.status_of(name) != "skipped":
                again |= set(self._cut_short(name))
        return again

    def _cut_short(self, name):
        """In a loop or a map that runs again: what failed a body, and what was skipped there."""
        was_skipped = self.status_of(name) == "skipped"
        for body in self.bodies.get(name, ()) if was_skipped else self.failed_bodies(name):
            for id in body:
                if self.status_of(id) == "skipped" or self.results.get(id, Result("")).fails_body:
                    branches = self._failed_branches(id) if self.status_of(id) == "failed" else ()
                    for each in (id, *branches):
                        yield each
                        yield from self._cut_short(each)

    def _failed_branches(self, name):
        for branch in self.flow[name]["branches"]:
            result = self.results.get(branch)
            if result and result.status == "failed" and not result.route:
                yield branch
                yield from self._failed_branches(branch)

    def _skipped_by(self, name, others):
        skipped = self.forks.get(name) is False or self.results.get(name) == Result("skipped")
        passed_over = [p for p in self.parallels_of(name) if self.forks.get(p) is False]
        return skipped and not others.isdisjoint([*self.before(name), *passed_over])
