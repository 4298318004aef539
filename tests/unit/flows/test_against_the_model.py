"""Random flows meet random fates, and the decider must agree with `model.py` after each."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_flows import step
from relay_proto.errors import FlowDefinitionError
from relay_proto.failures import Failure
from relay_proto.runs.commands import ResumeRun
from relay_proto.runs.events import AttemptStarted, RunEnded, StepEnded, StepForked
from tests.support import runs
from tests.unit.flows.model import WORK, Model

ERROR = Failure(code="STEP_FAILED", message="It broke.")
LIMITED = Failure(code="RATE_LIMIT", message="Later.")


def random_step(rng, name, earlier, later, flow):
    """Routes lead to later steps and dependencies to earlier ones, so cycles are rare."""
    kind = rng.choice([*WORK, *WORK, "parallel", "parallel", "terminal"] if later else WORK)
    made = {"kind": kind, "depends_on": [other for other in earlier if rng.random() < 0.25]}
    if kind == "terminal":
        return made | {"exit_code": rng.choice([0, 0, 3])}
    made["on_fail"] = rng.choice(["abort", "abort", "continue", rng.choice(later or ["continue"])])
    if kind == "parallel":
        branches = rng.sample(later, rng.randint(1, min(3, len(later))))
        return made | {"branches": branches, "on_all_complete": rng.choice([None, None, *later])}
    made["max_retries"] = rng.choice([0, 0, 1, 2])
    if kind == "prompt":
        writers = [other for other in made["depends_on"] if "output" in flow[other]]
        made |= {"prompt": "Go.", "context_from": [f"from-{other}" for other in writers[:1]]}
    else:
        codes = rng.sample([0, 1, 2, "default"], rng.randint(kind == "branch", 2))
        ways = ["continue", "abort", *later, *later]
        made |= {"run": "true", "on_exit": {code: rng.choice(ways) for code in codes}}
    return made if kind == "branch" else made | {"output": {"handoff": f"from-{name}"}}


def random_flow(rng):
    while True:
        names, flow = "abcdefgh"[: rng.randint(2, 8)], {}
        for at, name in enumerate(names):
            flow[name] = random_step(rng, name, names[:at], list(names[at + 1 :]), flow)
        steps = {}
        for name in rng.sample(names, len(names)):
            fields = dict(flow[name])
            steps[name] = getattr(step, fields.pop("kind"))(**fields)
        try:
            return flow, runs.flow_of(steps).spec
        except FlowDefinitionError as error:
            if not all("cycle" in fault.message for fault in error.faults):
                raise


class Trial:
    def __init__(self, rng):
        self.rng, self.slots = rng, rng.randint(1, 4)
        flow, spec = random_flow(rng)
        self.model = Model(flow)
        self.unreported, self.spent, self.resumes = [], Counter(), 0
        self.sim = runs.Simulation()
        self.do(lambda sim: [runs.start_run(spec, parallelism=self.slots)])

    def do(self, action):
        [command] = action(self.sim)
        self.sim.send(command)
        self.follow(self.sim.events)
        self.compare()
        # These two are new requests when they come again: for another step, or another resume.
        asks_anew = getattr(command, "next_for", None) or (
            isinstance(command, ResumeRun) and self.sim.run.ended
        )
        if not asks_anew and self.rng.random() < 0.1:
            self.sim.send(command).then_nothing()
        if self.rng.random() < 0.03:
            restored = self.sim.restored()
            assert restored == self.sim.run
            self.sim.run = restored

    def follow(self, events):
        """The model takes the decider's order, but only of what it allows itself."""
        model, claims = self.model, []
        for event in events:
            if isinstance(event, AttemptStarted):
                assert not model.stop
                assert event.step in model.due()
                assert "succeeded" not in model.attempts[event.step]
                model.start(event.step)
                claims.append((event.step, len(model.attempts[event.step])))
            elif isinstance(event, StepForked):
                self.allow(event.step, "forked" if event.taken else "passed over")
            elif isinstance(event, StepEnded) and not model.stop and model.is_open(event.step):
                self.allow(event.step, event.status)
            elif isinstance(event, RunEnded):
                assert event.status == model.status
        assignment = getattr(self.sim.answer, "assignment", None)
        assert claims == ([(assignment.step, assignment.attempt)] if assignment else [])
        self.unreported += claims

    def allow(self, name, what):
        assert (name, what) in self.model.instant()
        self.model.happen(name, what)

    def compare(self):
        run, model = self.sim.run, self.model
        assert run.status == model.status
        assert set(run.running) == model.running()
        for name, result in model.results.items():
            ending = run.steps[name].ending
            assert (ending.status, ending.continued, ending.route) == result, name
        assert all(run.steps[name].status == "failed" for name in model.halted)
        if not model.stop:
            assert {name for name, state in run.steps.items() if state.ending} == set(model.results)
            assert {*run.queued, *run.ready, *run.delayed} == model.due()
            # All that is left is the fourth loss of a step, which waits for a slot.
            assert {name for name, _ in model.instant()} <= set(run.ready)
            busy = len(run.queued) + len(run.running)
            assert busy == self.slots if run.ready else busy <= self.slots
        attention = self.sim.attention
        assert attention.closed if run.ended else attention.wake_at or attention.holders

    def claim(self):
        self.do(runs.claim(self.rng.choice(self.sim.due), holder=self.rng.choice("xy")))

    def report(self):
        rng, model = self.rng, self.model
        name, number = self.unreported.pop(rng.randrange(len(self.unreported)))
        is_prompt = model.flow[name]["kind"] == "prompt"
        on_time = model.attempts[name][number - 1] == "running"
        fields = {"next_for": rng.choice([None, runs.claimant("x")])}
        if is_prompt:
            fields["cost"] = rng.randint(0, 4) / 4
            self.spent[name] += fields["cost"]
        if on_time and model.stop == "cancelled" and rng.random() < 0.5:
            model.lose(name)
            fields |= {"status": "cancelled"}
        elif on_time and is_prompt and rng.random() < 0.15:
            model.rate_limit(name)
            fields |= {"status": "failed", "error": LIMITED}
        else:
            code = rng.choice([0, 0, 0, 1, 2])
            model.exit(name, number, code)
            fields["exit_code"] = None if is_prompt else code
            if model.way_after(name, code) in (None, "abort"):
                fields |= {"status": "failed", "error": ERROR}
        self.do(runs.report(name, attempt=number, **fields))

    def lose(self):
        holder = self.rng.choice(list(self.sim.run.running.values()))
        for name, its_holder in self.sim.run.running.items():
            if its_holder == holder:
                self.model.lose(name)
        self.do(runs.lose(holder))

    def wake(self):
        self.sim.now = max(self.sim.now, self.sim.attention.wake_at)
        self.do(runs.wake())

    def cancel(self):
        self.model.cancel()
        self.do(runs.cancel())

    def resume(self):
        self.resumes += 1
        self.model.resume()
        self.do(runs.resume())

    def play(self):
        losses = self.rng.choice([0, 2, 40])
        for _ in range(1000):
            run = self.sim.run
            weights = {
                self.claim: 20 * bool(self.sim.due),
                self.report: 10 * bool(self.unreported),
                self.lose: losses * bool(run.running),
                self.wake: 2 * bool(self.sim.attention.wake_at),
                self.cancel: 0.4 * bool(run.running or self.sim.due),
                self.resume: 10 * (run.status in ("failed", "cancelled") and self.resumes < 3),
            }
            if not any(weights.values()):
                return
            self.sim.after(runs.time_passes(self.rng.random()))
            self.rng.choices(list(weights), list(weights.values()))[0]()
        pytest.fail("The run did not end.")


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2**32))
def test_the_decider_agrees_with_the_model(seed):
    trial = Trial(Random(seed))
    trial.play()
    sim, facts = trial.sim, trial.sim.facts
    assert sim.run.ended
    assert sim.replayed() == sim.restored() == sim.run
    assert not {"running", "waiting"} & set(sim.statuses.values())
    assert facts.cost_usd == sim.run.spent_usd == trial.spent.total()
    assert Counter({name: view.cost_usd for name, view in facts.steps.items()}) == trial.spent
