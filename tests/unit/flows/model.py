"""The rules of a run, as plainly as they can be put. It shares no code with the decider.

A flow is a dict of steps, each the arguments of its constructor plus `kind`. The model keeps only
how steps ended, and works out all else afresh. It leaves one choice to the decider: the order in
which it takes the steps that are due.
"""

from typing import NamedTuple

WORK = ("prompt", "script", "branch")


class Result(NamedTuple):
    status: str
    continued: bool = False
    route: str | None = None


class Model:
    def __init__(self, flow):
        self.flow = flow
        self.results = {}
        self.halted = set()  # Steps that stopped the run, or failed with tries left as it stopped.
        self.forks = {}
        self.stop = None
        self.attempts = {name: [] for name in flow}
        self.since_resume = {name: [] for name in flow}

    # The graph

    def routes_from(self, name):
        step = self.flow[name]
        return {*step.get("on_exit", {}).values(), step.get("on_fail"), step.get("on_all_complete")}

    def routers(self, name):
        return [other for other in self.flow if name in self.routes_from(other)]

    def parallels_of(self, name):
        return [other for other, step in self.flow.items() if name in step.get("branches", ())]

    def before(self, name):
        return [*self.flow[name]["depends_on"], *self.routers(name)]

    # Which steps run

    def verdict(self, name):
        """True if the step runs, False if it is skipped, None while it waits."""
        step, parallels = self.flow[name], self.parallels_of(name)
        if any(p not in self.results for p in self.before(name)):
            return None
        if any(p not in self.forks for p in parallels):
            return None
        writers = [handoff.removeprefix("from-") for handoff in step.get("context_from", ())]
        if any(self.results[writer].status == "skipped" for writer in writers):
            return False
        if parallels or self.routers(name):
            routed = any(self.results[other].route == name for other in self.routers(name))
            return routed or any(self.forks[p] for p in parallels)
        return not step["depends_on"] or any(self.results[p].continued for p in step["depends_on"])

    def is_open(self, name):
        return name not in self.results and name not in self.halted

    def is_running(self, name):
        return self.attempts[name][-1:] == ["running"]

    def running(self):
        return {name for name in self.flow if self.is_running(name)}

    def due(self):
        """The steps that want an attempt."""
        idle = (n for n in self.flow if self.is_open(n) and not self.is_running(n))
        return {n for n in idle if self.flow[n]["kind"] in WORK and self.verdict(n)}

    def instant(self):
        """What can happen with no attempt, as (step, what)."""
        found = set()
        for name in filter(self.is_open, self.flow):
            step, verdict = self.flow[name], self.verdict(name)
            if name in self.forks:
                if all(branch in self.results for branch in step["branches"]):
                    found.add((name, self._join(name)))
            elif verdict is not None and step["kind"] == "parallel":
                found.add((name, "forked" if verdict else "passed over"))
            elif verdict is False:
                found.add((name, "skipped"))
            elif verdict and step["kind"] == "terminal":
                found.add((name, "failed" if step["exit_code"] else "succeeded"))
            elif verdict and self.since_resume[name].count("lost") > 3:
                found.add((name, "failed"))
        return found

    def _join(self, name):
        if not self.forks[name]:
            return "skipped"
        statuses = {self.results[branch].status for branch in self.flow[name]["branches"]}
        return "failed" if "failed" in statuses else "succeeded"

    def happen(self, name, what):
        step = self.flow[name]
        if what in ("forked", "passed over"):
            self.forks[name] = what == "forked"
        elif what == "skipped":
            self.results[name] = Result("skipped")
        elif step["kind"] == "terminal" and what == "succeeded":
            self.results[name], self.stop = Result("succeeded"), "succeeded"
        elif what == "failed":
            self.abort(name) if step["kind"] == "terminal" else self.fail(name)
        else:
            self.results[name] = Result("succeeded", True, step.get("on_all_complete"))

    # Failures

    def aborts(self, name):
        around = [p for p in self.parallels_of(name) if self.forks.get(p)]
        return self.flow[name]["on_fail"] == "abort" and all(map(self.aborts, around))

    def fail(self, name):
        way = self.flow[name]["on_fail"]
        if self.aborts(name):
            self.abort(name)
        else:
            self.results[name] = Result(
                "failed", way == "continue", way if way in self.flow else None
            )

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

    def exit(self, name, number, code):
        way = self.way_after(name, code)
        on_time = self.attempts[name][number - 1] == "running"
        unreplaced = number == len(self.attempts[name]) and self.is_open(name) and not self.ended
        if way not in (None, "abort") and (on_time or unreplaced):
            self.attempts[name][-1] = "succeeded"
            self.results[name] = Result(
                "succeeded", way == "continue", way if way in self.flow else None
            )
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
        return (self.stop or "succeeded") if self.ended else "running"

    def cancel(self):
        if not self.ended:
            self.stop = "cancelled"

    def resume(self):
        if self.status not in ("failed", "cancelled"):
            return
        doomed = [
            p for p in self.forks if self.forks[p] and p not in self.results and self.aborts(p)
        ]
        again = {branch for p in doomed for branch in self._failed_branches(p)}
        while more := {n for n in self.flow.keys() - again if self._skipped_by(n, again)}:
            again |= more
        for name in again:
            self.results.pop(name, None)
            if self.forks.get(name) is False:
                del self.forks[name]
        self.stop, self.halted = None, set()
        self.since_resume = {name: [] for name in self.flow}

    def _failed_branches(self, name):
        for branch in self.flow[name].get("branches", ()):
            result = self.results.get(branch)
            if result and result.status == "failed" and not result.route:
                yield branch
                yield from self._failed_branches(branch)

    def _skipped_by(self, name, others):
        skipped = self.forks.get(name) is False or self.results.get(name) == Result("skipped")
        passed_over = [p for p in self.parallels_of(name) if self.forks.get(p) is False]
        return skipped and not others.isdisjoint([*self.before(name), *passed_over])
