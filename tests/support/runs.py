"""Drives `RunDecider` as the runtime does, with a clock that moves only when told to.

    given(a=script(), b=script("a")).after(succeeds("a")).when(claim("b")).then(started("b"))

An action is a function from the simulation to the commands that it sends.
"""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

from pydantic import TypeAdapter

from relay_domain.runs.decide import RunDecider
from relay_domain.runs.state import Run
from relay_domain.runs.views import answer_query, run_view
from relay_flows import step
from relay_flows.definition import define_flow
from relay_proto.content import BlobNotLoaded, Content
from relay_proto.decider import PendingTransition, Wake
from relay_proto.runs import commands, events
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.values import AttemptOutcome, Claimant, RunOptions
from relay_proto.spend import Spend
from relay_proto.streams import decode_event

RUN_ID = "run-1"
START = datetime(2030, 1, 1, tzinfo=UTC)
DECIDER = RunDecider()
UNTIL = {"from": "handoff.verdict", "equals": "pass"}
VERDICT = {"handoff": "verdict"}
OK = {"id": "ok", "label": "Go on?", "kind": "confirm"}


def script(*depends_on, **fields):
    return step.script(run="true", depends_on=depends_on, **fields)


def prompt(*depends_on, **fields):
    return step.prompt(**{"prompt": "Go.", "depends_on": depends_on, **fields})


def branch(on_exit, *depends_on, **fields):
    return step.branch(run="true", on_exit=on_exit, depends_on=depends_on, **fields)


def parallel(*branches, **fields):
    return step.parallel(branches=branches, **fields)


def terminal(*depends_on, **fields):
    return step.terminal(depends_on=depends_on, **fields)


def loop(body, *depends_on, **fields):
    fields = {"until": UNTIL, "max_iterations": 3, **fields}
    return step.loop(body=body, depends_on=depends_on, **fields)


def each(body, *depends_on, over="input", **fields):
    return step.map(body=body, over=over, depends_on=depends_on, **fields)


def ask(*depends_on, questions=(OK,), **fields):
    return step.ask(questions=questions, depends_on=depends_on, **fields)


def wait(seconds, *depends_on, **fields):
    return step.wait(seconds=seconds, depends_on=depends_on, **fields)


def as_content(value):
    return Content.of(json.dumps(value).encode())


def flow_of(steps, **fields):
    return define_flow(name="test", version="1", steps=steps, **fields)


def start_run(spec, input=b"{}", **options):
    return commands.StartRun(
        run_id=RUN_ID,
        flow=Content.of(spec.encode()),
        input=Content.of(input),
        options=RunOptions(**{"provider": "mock", **options}),
        env_source="spawner",
        traceparent="trace",
    )


class Simulation:
    def __init__(self, blobs=()):
        self.run, self.now, self.log, self.blobs = None, START, [], dict(blobs)
        self.events, self.answer = [], None  # Of the last command.

    def send(self, command):
        self._attach(command.attachments())
        unfolding = PendingTransition(DECIDER, self.run, command, self.now)
        unfolding.apply(self._with_blobs(lambda: DECIDER.decide(self.run, command, self.now)))
        self.run, self.events = self._with_blobs(unfolding.finish), unfolding.events
        for event in self.events:
            self.blobs |= {c.blob: c.data for c in event.contents() if c and c.blob and c.loaded}
        self.answer = DECIDER.answer(self.run, command, self.events)
        self.log += [(event, self.now) for event in self.events]
        return self

    def after(self, *actions):
        for action in actions:
            for command in action(self):
                self.send(command)
        return self

    when = after

    def query(self, query):
        return self._with_blobs(lambda: answer_query(query, "workspace", self.run))

    def fork_command(self, name, steps=None, **fields):
        """What starts a fork, with `steps` as its edited flow."""
        flow = Content.of(flow_of(steps).spec.encode()) if steps else None
        query = commands.PlanFork(run_id=self.run.started.run_id, step=name, flow=flow, **fields)
        return query.start(self.query(query), f"{query.run_id}-fork", "spawner", "trace")

    def fork(self, name, steps=None, **fields):
        forked = Simulation(self.blobs)
        forked.now = self.now
        return forked.send(self.fork_command(name, steps, **fields))

    def then(self, *expected):
        """The last command made just these events. Only the fields that are named are compared."""
        found = [
            (type(event), {name: getattr(event, name, None) for name in fields})
            for event, (_, fields) in zip(self.events, expected, strict=False)
        ]
        assert (len(self.events), found) == (len(expected), list(expected)), self.events
        return self

    def then_nothing(self):
        return self.then()

    @property
    def facts(self):
        return run_view(self.run, "workspace").facts

    @property
    def statuses(self):
        return {name: state.status for name, state in self.run.steps.items()}

    @property
    def handoffs(self):
        return self._parsed(run_view(self.run, "workspace").handoffs)

    @property
    def seen(self):
        """The values that the step which was just claimed is given."""
        return self._parsed(self.answer.assignment.values)

    @property
    def kept(self):
        return {name for name, step in self.facts.steps.items() if step.kept_from}

    @property
    def asking(self):
        return [asked.step for asked in self.facts.asks]

    @property
    def due(self):
        """The steps that a spawner could claim."""
        return [] if self.run.stop else sorted(self.run.queued)

    @property
    def schedule(self):
        return DECIDER.schedule(self.run, self.now)

    def attempts(self, name):
        return len(self.run.steps[name].attempts)

    def replayed(self):
        """The state that the log alone gives, read back from its stored form."""
        run = None
        for event, at in self.log:
            stored = decode_event(event.type, event.schema_version(), event.encode())
            self._attach(stored.attachments())
            run = DECIDER.evolve(run, stored, at)
        return run

    def restored(self):
        """The state after a trip through a snapshot."""
        data = _snapshots().dump_json(self.run, by_alias=True, exclude_defaults=True)
        run = _snapshots().validate_json(data)
        self._attach(DECIDER.attachments(run))
        return run

    def _parsed(self, contents):
        self._attach(contents.values())
        return {name: content.value for name, content in contents.items()}

    def _attach(self, contents):
        for content in contents:
            if not content.loaded:
                content.attach(self.blobs[content.blob])

    def _with_blobs(self, rule):
        while True:
            try:
                return rule()
            except BlobNotLoaded as unread:
                self._attach(unread.contents)


@cache
def _snapshots():
    return TypeAdapter(Run)


def given(options=None, /, **steps):
    """A run of these steps that has just started."""
    return Simulation().send(start_run(flow_of(steps).spec, **options or {}))


def given_input(value, options=None, /, **steps):
    data = json.dumps(value).encode()
    return Simulation().send(start_run(flow_of(steps).spec, data, **options or {}))


# Actions


def claimant(holder="lease", pool="default"):
    return Claimant(node="node", holder=holder, pool=pool)


def claim(name, attempt=None, **who):
    def action(sim):
        number = attempt or sim.attempts(name) + 1
        yield commands.ClaimAttempt(
            run_id=RUN_ID, step=name, attempt=number, claimant=claimant(**who)
        )

    return action


def report(name, status="succeeded", attempt=None, cost=None, next_for=None, **outcome):
    if cost is not None:
        outcome["spend"] = [Spend(model="model", cost_usd=cost)]

    def action(sim):
        yield commands.ReportAttempt(
            run_id=RUN_ID,
            step=name,
            attempt=attempt or sim.attempts(name),
            outcome=AttemptOutcome(status=status, **outcome),
            next_for=next_for,
        )

    return action


def spends(name, cost, **fields):
    """Claims the step unless it is running, then reports what it has spent in all so far."""

    def action(sim):
        if name not in sim.run.running:
            yield from claim(name)(sim)
        spend = [Spend(model="model", cost_usd=cost)]
        yield commands.ReportProgress(
            run_id=RUN_ID, step=name, attempt=sim.attempts(name), spend=spend, **fields
        )

    return action


def succeeds(name, status="succeeded", **outcome):
    """Claims the step unless it is running, then reports."""

    def action(sim):
        if name not in sim.run.running:
            yield from claim(name)(sim)
        assert name in sim.run.running, f"{name} could not be claimed: {sim.statuses}"
        yield from report(name, status, **outcome)(sim)

    return action


def writes(name, value, **outcome):
    return succeeds(name, handoff=as_content(value), **outcome)


def answer(name=None, /, **answers):
    return lambda sim: [commands.AnswerStep(run_id=RUN_ID, step=name, answers=as_content(answers))]


def fails(name, code=FailureCode.STEP_FAILED, retry_at=None, **outcome):
    error = Failure(code=code, message="It broke.", retry_at=retry_at)
    return succeeds(name, "failed", error=error, **outcome)


def lose(holder="lease"):
    return lambda sim: [commands.LoseAttempts(run_id=RUN_ID, holders={holder})]


def cancel():
    return lambda sim: [commands.CancelRun(run_id=RUN_ID)]


def resume(**fields):
    return lambda sim: [commands.ResumeRun(run_id=RUN_ID, **{"env_source": "spawner", **fields})]


def time_passes(seconds):
    def action(sim):
        sim.now += timedelta(seconds=seconds)
        return []

    return action


def wake(after=0):
    return lambda sim: [*time_passes(after)(sim), Wake()]


# Expected events


def _about_a_step(kind):
    return lambda name, **fields: (kind, {"step": name, **fields})


queued = _about_a_step(events.StepQueued)
delayed = _about_a_step(events.StepDelayed)
forked = _about_a_step(events.StepFannedOut)
started = _about_a_step(events.AttemptStarted)
lost = _about_a_step(events.AttemptLost)
reported = _about_a_step(events.AttemptEnded)
opened = _about_a_step(events.StepOpened)
asked = _about_a_step(events.StepAsked)
answered = _about_a_step(events.StepAnswered)
waiting = _about_a_step(events.StepWaiting)


def body_started(name, index, **fields):
    return events.BodyStarted, {"step": name, "index": index, **fields}


def paused():
    return events.RunPaused, {}


def unpaused():
    return events.RunUnpaused, {}


def ended(name, status, **fields):
    return events.StepEnded, {"step": name, "status": status, **fields}


def stopping(status):
    return events.RunStopping, {"status": status}


def run_ended(status, **fields):
    return events.RunEnded, {"status": status, **fields}


def resumed(**fields):
    return events.RunResumed, fields


listening = _about_a_step(events.StepAwaitingEvent)
heard = _about_a_step(events.StepEventMatched)


def listen(*depends_on, event="ci.done", **fields):
    return step.wait(event=event, depends_on=depends_on, **fields)


def offer(key, data=None, kind="ci.done", ago=0):
    """An event, to every step that listens."""

    def action(sim):
        yield commands.OfferEvent(
            run_id=RUN_ID,
            steps=tuple(sim.run.listening),
            key=key,
            received_at=sim.now - timedelta(seconds=ago),
            event=as_content({"type": kind, "id": key, "data": data}),
        )

    return action


def close_waits(ago=0):
    return lambda sim: [commands.CloseWaits(run_id=RUN_ID, as_of=sim.now - timedelta(seconds=ago))]
