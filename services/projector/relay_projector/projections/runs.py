"""The rows of runs."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from relay_projector.tables import RowChange
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptStarted,
    RunEnded,
    RunPaused,
    RunResumed,
    RunStarted,
    RunUnpaused,
    StepAsked,
    StepAwaitingEvent,
    StepDelayed,
    StepEnded,
    StepFannedOut,
    StepOpened,
    StepQueued,
    StepWaiting,
)
from relay_proto.spend import Spend, subtract_spend
from relay_proto.streams import Event, RecordedEvent, Stream


def project(recorded: RecordedEvent) -> Iterator[RowChange]:
    stream, at = recorded.stream, recorded.time

    def step_is(step: str, status: str, **more: Any) -> RowChange:
        return RowChange("steps", (stream, step), {"status": status, **more})

    match event := recorded.event():
        case StepQueued():
            yield step_is(event.step, "pending")
        case AttemptStarted():
            yield step_is(event.step, "running", attempts=event.attempt)
        case StepDelayed() | StepAsked() | StepWaiting() | StepAwaitingEvent():
            yield step_is(event.step, "waiting")
        case StepFannedOut(taken=True) | StepOpened():
            yield step_is(event.step, "running")
        case StepEnded():
            yield step_is(event.step, event.status)
            checkpoint = {"step": event.step, "status": event.status, "time": at}
            yield RowChange("checkpoints", (stream, recorded.version), checkpoint)
        case AttemptEnded() | AttemptLost():
            cost = {"spend": to_json(event.spend).decode(), "time": at}
            yield RowChange("costs", (stream, event.step, event.attempt), cost)
            counted = event.spend_when_lost if isinstance(event, AttemptEnded) else ()
            yield from _hourly_cost(recorded, subtract_spend(event.spend, counted))
        case RunResumed():
            yield RowChange("runs", (stream,), _run_columns(recorded, event))
            yield from (step_is(step, "pending") for step in (*event.reopened, *event.retried))
        case _ if columns := _run_columns(recorded, event):
            yield RowChange("runs", (stream,), columns)


def _hourly_cost(recorded: RecordedEvent, spends: Sequence[Spend]) -> Iterator[RowChange]:
    if nano_usd := sum(round((spend.cost_usd or 0) * 1e9) for spend in spends):
        hour = recorded.time.replace(minute=0, second=0, microsecond=0)
        key = (Stream.of(recorded.stream).workspace, hour)
        yield RowChange("hourly_costs", key, {"nano_usd": nano_usd}, adds=True)


def _run_columns(recorded: RecordedEvent, event: Event) -> dict[str, Any]:
    match event:
        case RunStarted():
            return _new_run(recorded, event)
        case RunResumed() | RunUnpaused():
            return {"status": "running", "ended_at": None}
        case RunPaused():
            return {"status": "paused"}
        case RunEnded():
            return {"status": event.status, "ended_at": recorded.time}
    return {}


def _new_run(recorded: RecordedEvent, event: RunStarted) -> dict[str, Any]:
    return {
        "position": recorded.position,
        "workspace": Stream.of(recorded.stream).workspace,
        "run_id": event.run_id,
        "flow": event.flow_name,
        "provider": event.options.provider,
        "status": "running",
        "steps_total": event.step_count,
        "started_at": recorded.time,
    }
