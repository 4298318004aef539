"""Random flows meet random fates, and the decider must agree with `model.py` after each."""

import json
import re
from collections import Counter
from itertools import count
from random import Random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_domain.runs import decide
from relay_proto.errors import InvalidAnswer, NotAsking
from relay_proto.runs import events
from relay_proto.runs.commands import AnswerStep, ResumeRun
from relay_proto.runs.failures import Failure
from tests.support import runs
from tests.unit.domain.runs.model import INPUT, Model
from tests.unit.domain.runs.model_of_forks import fork_of, path_of
from tests.unit.domain.runs.random_flows import random_flow

ERROR = Failure(code="STEP_FAILED", message="It broke.")
LIMITED = Failure(code="RATE_LIMIT", message="Later.")
HAPPENINGS = {
    events.StepOpened: "opened",
    events.BodyStarted: "body",
    events.StepAsked: "waiting",
    events.StepWaiting: "waiting",
}
SERIALS = count()


class Trial:
    def __init__(self, rng, model, start, blobs=()):
        self.rng, self.model, self.sim = rng, model, runs.Simulation(blobs)
        self.unreported, self.spent, self.resumes, self.answers = [], Counter(), 0, []
        self.failures = rng.choice([0, 0.1, 0.4])
        self.do(lambda sim: [start])

    def do(self, action):
        [command] = action(self.sim)
        self.model.now = self.sim.now
        self.follow(self.sim.send(command).events)
        while (wake_at := self.sim.schedule.wake_at) and wake_at <= self.sim.now:
            assert self.sim.after(runs.wake()).events, "It asks to be woken for nothing."
            self.follow(self.sim.events)
        self.compare()
        if self.rng.random() < 0.1:
            self.send_again(command)
        if self.rng.random() < 0.03:
            restored = self.sim.restored()
            assert restored == self.sim.run
            self.sim.run = restored

    def send_again(self, command):
        # These two are new requests when they come again: for another step, or another resume.
        asks_anew = getattr(command, "next_for", None) or (
            isinstance(command, ResumeRun) and self.sim.run.ended
        )
        if isinstance(command, AnswerStep):
            with pytest.raises(NotAsking):
                self.sim.send(command)
        elif not asks_anew:
            self.sim.send(command).then_nothing()

    def follow(self, happened):
        """The model takes the decider's order, but only of what it allows itself."""
        model, claims = self.model, []
        for event in happened:
            if isinstance(event, events.AttemptStarted):
                assert not model.stop
                assert model.is_due(event.step)
                assert "succeeded" not in model.attempts[event.step]
                assert self.sim.seen == model.seen_by(event.step)
                model.start(event.step)
                claims.append((event.step, len(model.attempts[event.step])))
            elif isinstance(event, events.StepFannedOut):
                self.allow(event.step, "forked" if event.taken else "passed over")
            elif type(event) in HAPPENINGS:
                self.allow(event.step, HAPPENINGS[type(event)])
            elif isinstance(event, events.StepEnded):
                if not model.stop and model.is_open(event.step):
                    self.allow_ending(event)
            elif isinstance(event, events.RunEnded):
                assert event.status == model.status
        assignment = getattr(self.sim.answer, "assignment", None)
        assert claims == ([(assignment.step, assignment.attempt)] if assignment else [])
        self.unreported += claims

    def allow(self, name, what, value=None):
        assert (self.model.next_for(name), self.model.stop) == (what, None), name
        self.model.happen(name, what, value)

    def allow_ending(self, event):
        value = event.handoff and event.handoff.value
        self.allow(event.step, "kept" if event.kept_from else event.status, value)
        if event.handoff and self.model.flow[event.step]["kind"] == "map":
            assert len(value) == len(self.model.items(event.step))
            for index, result in enumerate(value):
                own = self.model.results.items()
                made = [it.value for id, it in own if id.startswith(f"{event.step}[{index}].")]
                assert serials_in(result) <= serials_in(made)
                assert result is None or not self.model.has_failed(f"{event.step}[{index}].")

    def compare(self):
        run, model = self.sim.run, self.model
        assert (run.status, list(run.asking)) == (model.status, model.asking())
        assert (set(run.steps), set(run.running)) == (set(model.flow), model.running())
        for name, result in model.results.items():
            ending = run.steps[name].ending
            value = ending.handoff and ending.handoff.value
            found = (ending.status, ending.continued, ending.route, value)
            assert (*found, ending.exit_code, ending.fails_body) == result, name
        assert all(run.steps[name].status == "failed" for name in model.halted)
        if not model.stop:
            assert {name for name, state in run.steps.items() if state.ending} == set(model.results)
            self.compare_what_is_due()
        attention = self.sim.schedule
        assert (attention.closed, attention.paused) == (run.ended, model.status == "paused")
        assert attention.resting or attention.wake_at or attention.holders

    def compare_what_is_due(self):
        run, model = self.sim.run, self.model
        taken, due = {*run.queued, *run.ready, *run.delayed}, model.due()
        assert taken <= due
        # One step of each conversation has its turn, and no other step waits for one.
        turns = [model.conversation(name) for name in (*taken, *run.running)]
        assert set(Counter(filter(None, turns)).values()) <= {1}
        assert {model.conversation(name) for name in due - taken} <= set(turns) - {None}
        # All that is left is the fourth loss of a step, which waits for a slot.
        assert model.instant() <= set(run.ready)
        busy = len(run.queued) + len(run.running)
        assert busy == model.slots if run.ready else busy <= model.slots
        deadlines = [deadline for deadline in model.waiting.values() if deadline]
        assert not deadlines or self.sim.schedule.wake_at <= min(deadlines)

    def new_value(self):
        return {"pass": self.rng.random() < 0.4, "by": f"#{next(SERIALS)}"}

    def answer(self):
        name, value = self.rng.choice(self.model.asking()), self.new_value()
        if (deadline := self.model.waiting[name]) and deadline <= self.sim.now:
            with pytest.raises(NotAsking):  # A run that is stopping times nothing out.
                self.sim.after(runs.answer(name, **value))
            return
        if self.rng.random() < 0.1:
            with pytest.raises(InvalidAnswer):
                self.sim.after(runs.answer(name, by="someone"))
        self.answers.append((name, value))
        self.model.happen(name, "succeeded", value)
        self.do(runs.answer(name, **value))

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
            code = rng.choice([1, 2]) if rng.random() < self.failures else 0
            value = self.new_value() if "output" in model.flow[name] else None
            model.exit(name, number, code, value)
            fields["handoff"] = value and runs.as_content(value)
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
        self.sim.now = max(self.sim.now, self.sim.schedule.wake_at)
        self.do(runs.wake())

    def cancel(self):
        self.model.cancel()
        self.do(runs.cancel())

    def resume(self):
        self.resumes += 1
        self.model.resume()
        self.do(runs.resume())

    def play(self, moves):
        """True if there was no move left to make."""
        losses = self.rng.choice([0, 0, 2, 40])
        for _ in range(moves):
            run = self.sim.run
            weights = {
                self.claim: 20 * bool(self.sim.due),
                self.report: 10 * bool(self.unreported),
                self.answer: 3 * bool(run.asking),
                self.lose: losses * bool(run.running),
                self.wake: 2 * bool(self.sim.schedule.wake_at),
                self.cancel: 0.3 * (not run.ended),
                self.resume: 10 * (run.status in ("failed", "cancelled") and self.resumes < 3),
            }
            if not any(weights.values()):
                return True
            self.sim.after(runs.time_passes(self.rng.random()))
            self.rng.choices(list(weights), list(weights.values()))[0]()
        return False

    def check_the_books(self):
        sim, facts, log = self.sim, self.sim.facts, [event for event, _ in self.sim.log]
        assert sim.replayed() == sim.restored() == sim.run
        assert sim.run.spent_usd == self.spent.total()
        if not self.unreported:  # Until its report comes, a lost attempt's cost is unknown.
            assert facts.cost_usd == self.spent.total()
            assert Counter({id: view.cost_usd for id, view in facts.steps.items()}) == self.spent
        used = [(e.step, e.answers.value) for e in log if isinstance(e, events.StepAnswered)]
        assert used == self.answers == list(dict(used).items())
        if sim.run.ended:
            assert not {"running", "waiting"} & set(sim.statuses.values())
            assert not any([sim.run.running, sim.run.queued, sim.run.delays, sim.run.deadlines])

    def fork(self):
        id = self.rng.choice(list(self.model.flow))
        start = self.rng.choice([id, id, path_of(id), id.rpartition(".")[0] or id])
        model, command = fork_of(self.model, start), self.sim.fork_command(start)
        assert set(json.loads(command.fork.keepsake.data)["endings"]) == set(model.kept)
        return Trial(self.rng, model, command, self.sim.blobs)


def serials_in(value):
    return set(re.findall(r"#\d+", str(value)))


def check(seed):
    """A run, its fork and perhaps a fork of that. A run may be forked before it has ended."""
    rng = Random(seed)
    (flow, spec), slots = random_flow(rng), rng.randint(1, 4)
    start = runs.start_run(spec, json.dumps(INPUT).encode(), parallelism=slots)
    with patch.object(decide, "MAX_EVENTS_AT_ONCE", rng.choice([2000, 2000, 3])):
        trial = Trial(rng, Model(flow, slots), start)
        for forks_left in reversed(range(rng.choice([1, 2, 3]))):
            if forks_left and rng.random() < 0.4:
                trial.play(rng.randrange(20))
            else:
                assert trial.play(10_000), "The run did not end."
                assert trial.sim.run.ended
            trial.check_the_books()
            trial = trial.fork() if forks_left else None


@settings(max_examples=250, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2**32))
def test_the_decider_agrees_with_the_model(seed):
    check(seed)
