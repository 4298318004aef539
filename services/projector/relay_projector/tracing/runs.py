"""Makes the spans of a run: its steps, the bodies of its loops and maps, and their attempts."""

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
    """The run itself, or one body of a loop or a map, while its span is open."""

    span: Span
    open_steps: int = 0
    """How many of a body's steps have not ended.

    A body that a resume reopens is not counted, and ends with the step that owns it.
    """


@dataclass
class _Step:
    """A step whose span is open, and the keys of its open bodies."""

    span: Span
    bodies: set[str] = field(default_factory=set)


class RunTracker:
    """The `Tracker` for a run's stream."""

    def __init__(self, recorded: RecordedEvent, started: RunStarted) -> None:
        stream = Stream.of(recorded.stream)
        self._flow = read_flow(started.flow.data)
        self._provider = started.options.provider
        name = f"invoke_workflow {started.flow_name}"
        self._root = Span.root(name, "orchestrator", stream, started.traceparent, recorded.time)
        self._workflow_attributes = genai.workflow(started.flow_name)
        self._workflow_attributes["relay.flow.version"] = started.flow_version
        self._root.attributes |= self._workflow_attributes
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
                self._attempts[event.step, event.attempt] = self._attempt_span(recorded, event)
            case AttemptEnded() | AttemptLost():
                yield from self._end_attempt(recorded, event)
            case StepEnded():
                yield from self._end_step(recorded, event)
            case BodyStarted():
                key = ids.body_scope(event.step, event.index)
                self._open_scope(recorded, key).open_steps = len(self._flow.graph_at(key).steps)
            case StepAnswered():
                yield self._open_step(recorded, event.step).span.request("answer", recorded)
            case _:
                if step_id := getattr(event, "step", None):
                    self._open_step(recorded, step_id)
                else:
                    yield from self._take_run_event(recorded, event)

    def _take_run_event(self, recorded: RecordedEvent, event: Event) -> Iterator[Span]:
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
                for step_id in [step_id for step_id in self._steps if not ids.scope_of(step_id)]:
                    yield from self._close_step(step_id, recorded.time)
                self.is_at_rest = True
                run.attributes["relay.run.cost_usd"] = round(self._cost_usd, 10)
                yield run.ended(recorded.time, event.status, event.error)
            case RunStopping(status="cancelled"):
                yield run.request("cancel", recorded)
            case RunResumed():  # The root has been sent, and a span cannot be opened again.
                attributes = self._workflow_attributes | {"relay.run.resumed": True}
                run = self._root.child(self._root.name, recorded, attributes)
                self._scopes[""] = _Scope(run)
                self.is_at_rest = False
                yield run.request("resume", recorded)

    def _open_scope(self, recorded: RecordedEvent, key: str) -> _Scope:
        if key not in self._scopes:
            step_id, index = ids.owner_of(key)
            owner = self._open_step(recorded, step_id)
            owner.bodies.add(key)
            body_kind = "item" if self._flow.step(step_id).kind == "map" else "iteration"
            attributes: Attributes = {STEP: key[:-1], "relay.body.index": index}
            self._scopes[key] = _Scope(
                owner.span.child(f"{body_kind} {ids.path_of(step_id)}", recorded, attributes)
            )
        return self._scopes[key]

    def _open_step(self, recorded: RecordedEvent, step_id: str) -> _Step:
        """Return a step. The first event to name it opens its span, and those around it."""
        if step_id not in self._steps:
            parent = self._open_scope(recorded, ids.scope_of(step_id)).span
            attributes: Attributes = {
                STEP: step_id,
                "relay.step.kind": self._flow.step(step_id).kind,
            }
            self._steps[step_id] = _Step(
                parent.child(f"step {ids.path_of(step_id)}", recorded, attributes)
            )
        return self._steps[step_id]

    def _end_step(self, recorded: RecordedEvent, ended: StepEnded) -> Iterator[Span]:
        span = self._open_step(recorded, ended.step).span
        *inside, _ = self._close_step(ended.step, recorded.time)
        yield from inside
        span.attributes |= {
            "relay.step.route": ended.route,
            "relay.step.kept_from": ended.kept_from,
        }
        yield span.ended(recorded.time, ended.status, ended.error)
        if key := ids.scope_of(ended.step):
            body = self._scopes[key]
            body.span.ended(recorded.time)
            body.open_steps -= 1
            if not body.open_steps:
                self._steps[ids.owner_of(key)[0]].bodies.remove(key)
                yield self._scopes.pop(key).span

    def _close_step(self, step_id: str, at: datetime) -> Iterator[Span]:
        """End and yield every span that is open in a step, and last the step's own."""
        step = self._steps.pop(step_id)
        for key in sorted(step.bodies):
            body = self._scopes.pop(key).span
            for inner in (key + name for name in self._flow.graph_at(key).steps):
                if inner in self._steps:
                    yield from self._close_step(inner, at)
                    body.ended(at)
            yield body
        yield step.span.ended(at)

    def _attempt_span(self, recorded: RecordedEvent, started: AttemptStarted) -> Span:
        step_id = started.step
        path = ids.path_of(step_id)
        attributes: Attributes = {
            STEP: step_id,
            "relay.attempt": started.attempt,
            "relay.node": started.node,
        }
        span = self._open_step(recorded, step_id).span.child(
            f"attempt {path}", recorded, attributes, "spawner"
        )
        span.context = attempt_span(self._root.context, step_id, started.attempt)
        step = self._flow.step(step_id)
        if isinstance(step, PromptStep):
            span.name = f"invoke_agent {path}"
            provider = step.provider or self._provider or ""
            span.attributes |= genai.agent("invoke_agent", path, provider, step.model)
            span.content = {genai.INPUT: step.prompt, genai.INSTRUCTIONS: step.system_prompt}
        return span

    def _end_attempt(
        self, recorded: RecordedEvent, event: AttemptEnded | AttemptLost
    ) -> Iterator[Span]:
        span = self._attempts.pop((event.step, event.attempt), None) or self._late_report_span(
            recorded, event
        )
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
        # An agent step's spend is on its agent's turns, and must not be counted twice.
        yield from genai.with_spend(span, () if isinstance(step, AgentStep) else spends, recorded)

    def _late_report_span(self, recorded: RecordedEvent, event: AttemptEnded | AttemptLost) -> Span:
        """Return a span for the report of an attempt that was taken for lost.

        The attempt's own span was sent when it was lost, so the cost goes on a child of that span.
        """
        attributes: Attributes = {STEP: event.step, "relay.attempt": event.attempt}
        span = self._root.child("late report", recorded, attributes, "spawner")
        span.parent_id = attempt_span(self._root.context, event.step, event.attempt).span_id
        return span
