"""Projects a run's events onto the tables of runs, steps, checkpoints and costs."""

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
    """Yield the row changes for one event of a run."""
    stream = recorded.stream

    def step_status(step: str, status: str, **more: Any) -> RowChange:
        return RowChange("steps", (stream, step), {"status": status, **more})

    event = recorded.event()
    match event:
        case StepQueued():
            yield step_status(event.step, "pending")
        case AttemptStarted():
            yield step_status(event.step, "running", attempts=event.attempt)
        case StepDelayed() | StepAsked() | StepWaiting() | StepAwaitingEvent():
            yield step_status(event.step, "waiting")
        case StepFannedOut(taken=True) | StepOpened():
            yield step_status(event.step, "running")
        case StepEnded():
            yield step_status(event.step, event.status)
            checkpoint = {"step": event.step, "status": event.status, "time": recorded.time}
            yield RowChange("checkpoints", (stream, recorded.version), checkpoint)
        case AttemptEnded() | AttemptLost():
            cost = {"spend": to_json(event.spend).decode(), "time": recorded.time}
            yield RowChange("costs", (stream, event.step, event.attempt), cost)
            # If the attempt was lost before it reported, part of its spend is in the sums already.
            counted = event.spend_when_lost if isinstance(event, AttemptEnded) else ()
            yield from _hourly_cost(recorded, subtract_spend(event.spend, counted))
        case RunResumed():
            yield RowChange("runs", (stream,), _run_columns(recorded, event))
            yield from (step_status(step, "pending") for step in (*event.reopened, *event.retried))
        case _:
            if columns := _run_columns(recorded, event):
                yield RowChange("runs", (stream,), columns)


def _hourly_cost(recorded: RecordedEvent, spends: Sequence[Spend]) -> Iterator[RowChange]:
    nano_usd = sum(round((spend.cost_usd or 0) * 1e9) for spend in spends)
    if nano_usd:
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
