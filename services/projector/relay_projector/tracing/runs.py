"""The spans of a run: its steps, the bodies of its loops and maps, and their attempts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from relay_flows import ids
from relay_flows.compiled import read_flow
from relay_projector.tracing import genai
from relay_projector.tracing.spans import Attributes, Span
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptStarted,
    BodyStarted,
    RunEnded,
    RunPaused,
    RunResumed,
    RunStarted,
    RunStopping,
    RunUnpaused,
    StepAnswered,
    StepEnded,
)
from relay_proto.runs.flow import AgentStep, PromptStep
from relay_proto.spend import UNKNOWN_SPEND, known_usd, subtract_spend
from relay_proto.streams import Event, RecordedEvent, Stream
from relay_proto.traces import attempt_span

STEP = "relay.step.id"


@dataclass
class _Scope:
    """The run itself or a body, while it is open."""

    span: Span
    unended: int = 0
    """Of a body's steps. One that a resume reopens is not counted, and ends with its owner."""


@dataclass
class _Step:
    span: Span
    bodies: set[str] = field(default_factory=set)


class RunTracker:
    def __init__(self, recorded: RecordedEvent, started: RunStarted) -> None:
        stream = Stream.of(recorded.stream)
        self._flow, self._provider = read_flow(started.flow.data), started.options.provider
        name = f"invoke_workflow {started.flow_name}"
        self._root = Span.root(name, "orchestrator", stream, started.traceparent, recorded.time)
        self._facts = genai.workflow(started.flow_name)
        self._facts["relay.flow.version"] = started.flow_version
        self._root.attributes |= self._facts
        if fork := started.fork:
            self._root.attributes |= {"relay.fork.run": fork.parent, "relay.fork.step": fork.step}
            self._root.forked_from = stream._replace(id=fork.parent)
        self._scopes = {"": _Scope(self._root)}
        self._steps: dict[str, _Step] = {}
        self._attempts: dict[tuple[str, int], Span] = {}
        self._pause: Span | None = None
        self._cost_usd = 0.0
        self.is_at_rest = False

    def take(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        match event:
            case AttemptStarted():
                self._attempts[event.step, event.attempt] = self._attempt(recorded, event)
            case AttemptEnded() | AttemptLost():
                yield from self._end_attempt(recorded, event)
            case StepEnded():
                yield from self._end_step(recorded, event)
            case BodyStarted():
                key = ids.body_scope(event.step, event.index)
                self._scope(recorded, key).unended = len(self._flow.graph_at(key).steps)
            case StepAnswered():
                yield self._step(recorded, event.step).span.request("answer", recorded)
            case _ if step := getattr(event, "step", None):
                self._step(recorded, step)
            case _:
                yield from self._of_the_run(recorded, event)

    def _of_the_run(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
        run = self._scopes[""].span
        if self._pause and isinstance(event, RunUnpaused | RunStopping):
            yield self._pause.ended(recorded.time)
            self._pause = None
        match event:
            case RunStarted():  # The root is sent last, so this is the first sign of the run.
                yield run.request("start", recorded)
            case RunPaused():
                self._pause = run.child("paused", recorded)
            case RunEnded():
                for id in [id for id in self._steps if not ids.scope_of(id)]:
                    yield from self._close(id, recorded.time)
                self.is_at_rest = True
                run.attributes["relay.run.cost_usd"] = round(self._cost_usd, 10)
                yield run.ended(recorded.time, event.status, event.error)
            case RunStopping(status="cancelled"):
                yield run.request("cancel", recorded)
            case RunResumed():  # The root has been sent, and a span cannot be opened again.
                facts = self._facts | {"relay.run.resumed": True}
                run = self._root.child(self._root.name, recorded, facts)
                self._scopes[""], self.is_at_rest = _Scope(run), False
                yield run.request("resume", recorded)

    def _scope(self, recorded: RecordedEvent, key: str) -> _Scope:
        if key not in self._scopes:
            id, index = ids.owner_of(key)
            owner = self._step(recorded, id)
            owner.bodies.add(key)
            word = "item" if self._flow.step(id).kind == "map" else "iteration"
            facts: Attributes = {STEP: key[:-1], "relay.body.index": index}
            self._scopes[key] = _Scope(
                owner.span.child(f"{word} {ids.path_of(id)}", recorded, facts)
            )
        return self._scopes[key]

    def _step(self, recorded: RecordedEvent, id: str) -> _Step:
        """Whichever event names it first opens it, and all that holds it."""
        if id not in self._steps:
            around = self._scope(recorded, ids.scope_of(id)).span
            facts: Attributes = {STEP: id, "relay.step.kind": self._flow.step(id).kind}
            self._steps[id] = _Step(around.child(f"step {ids.path_of(id)}", recorded, facts))
        return self._steps[id]

    def _end_step(self, recorded: RecordedEvent, ended: StepEnded) -> Iterator[Span]:
        span = self._step(recorded, ended.step).span
        *inside, _ = self._close(ended.step, recorded.time)
        yield from inside
        span.attributes |= {
            "relay.step.route": ended.route,
            "relay.step.kept_from": ended.kept_from,
        }
        yield span.ended(recorded.time, ended.status, ended.error)
        if key := ids.scope_of(ended.step):
            body = self._scopes[key]
            body.span.ended(recorded.time)
            body.unended -= 1
            if not body.unended:
                self._steps[ids.owner_of(key)[0]].bodies.remove(key)
                yield self._scopes.pop(key).span

    def _close(self, id: str, at: datetime) -> Iterator[Span]:
        """All that is open in the step, and then the step itself."""
        step = self._steps.pop(id)
        for key in sorted(step.bodies):
            body = self._scopes.pop(key).span
            for inner in (key + name for name in self._flow.graph_at(key).steps):
                if inner in self._steps:
                    yield from self._close(inner, at)
                    body.ended(at)
            yield body
        yield step.span.ended(at)

    def _attempt(self, recorded: RecordedEvent, started: AttemptStarted) -> Span:
        id, path = started.step, ids.path_of(started.step)
        facts: Attributes = {STEP: id, "relay.attempt": started.attempt, "relay.node": started.node}
        span = self._step(recorded, id).span.child(f"attempt {path}", recorded, facts, "spawner")
        span.context = attempt_span(self._root.context, id, started.attempt)
        if isinstance(step := self._flow.step(id), PromptStep):
            span.name = f"invoke_agent {path}"
            provider = step.provider or self._provider or ""
            span.attributes |= genai.agent("invoke_agent", path, provider, step.model)
            span.content = {genai.INPUT: step.prompt, genai.INSTRUCTIONS: step.system_prompt}
        return span

    def _end_attempt(
        self, recorded: RecordedEvent, event: AttemptEnded | AttemptLost
    ) -> Iterator[Span]:
        span = self._attempts.pop((event.step, event.attempt), None) or self._late(recorded, event)
        step = self._flow.step(event.step)
        if isinstance(event, AttemptLost):
            spends = [spend for spend in event.spend if spend != UNKNOWN_SPEND]
            span.ended(recorded.time, "lost")
        else:
            counted = event.spend_when_lost
            spends = subtract_spend(event.spend, counted) if counted else list(event.spend)
            span.attributes["process.exit.code"] = event.exit_code
            span.attributes[genai.CONVERSATION] = event.session_id
            if isinstance(step, PromptStep) and event.output:
                span.content[genai.OUTPUT] = event.output.content
            span.ended(recorded.time, event.status, event.error)
        self._cost_usd += known_usd(spends)
        # The turns of an agent step's agent have its spend.
        yield from genai.with_spend(span, () if isinstance(step, AgentStep) else spends, recorded)

    def _late(self, recorded: RecordedEvent, event: AttemptEnded | AttemptLost) -> Span:
        """The attempt's span was sent when it was lost, so what it cost goes below that."""
        facts: Attributes = {STEP: event.step, "relay.attempt": event.attempt}
        span = self._root.child("late report", recorded, facts, "spawner")
        span.parent_id = attempt_span(self._root.context, event.step, event.attempt).span_id
        return span
