"""The rows that each event changes."""

import json
from datetime import UTC, datetime

import pytest

from relay_projector.projections import project
from relay_projector.tables import RowChange
from relay_proto.content import Content
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptStarted,
    RunEnded,
    RunResumed,
    RunStarted,
    RunStopping,
    StepDelayed,
    StepEnded,
    StepFannedOut,
    StepQueued,
)
from relay_proto.runs.values import RunOptions
from relay_proto.spend import UNKNOWN_SPEND, Spend
from relay_proto.streams import RecordedEvent

RUN, NOW = "run/r/shop", datetime(2026, 1, 1, tzinfo=UTC)


def recorded(event):
    version = event.schema_version()
    return RecordedEvent(
        40, RUN, 4, event.type, version, NOW, "id", "owner", "", False, event.encode()
    )


def puts(event):
    return list(project(recorded(event)))


def test_a_start_makes_the_runs_row():
    started = RunStarted(
        run_id="r",
        flow_name="review",
        flow_version="1",
        step_count=3,
        flow=Content(text="{}"),
        input=Content(text="{}"),
        options=RunOptions(provider="claude"),
        env_source="spawner",
        traceparent="",
    )
    columns = {"position": 40, "workspace": "shop", "run_id": "r", "flow": "review"}
    columns |= {"provider": "claude", "status": "running", "steps_total": 3, "started_at": NOW}

    assert puts(started) == [RowChange("runs", (RUN,), columns)]


def test_a_resume_undoes_an_end():
    [ended] = puts(RunEnded(status="failed"))
    [resumed] = puts(RunResumed(reopened=(), env_source="spawner"))

    assert ended == RowChange("runs", (RUN,), {"status": "failed", "ended_at": NOW})
    assert resumed == RowChange("runs", (RUN,), {"status": "running", "ended_at": None})


def test_the_steps_that_a_resume_runs_again_stop_counting_as_failed_or_skipped():
    _, *steps = puts(RunResumed(reopened=("a",), retried=("fix",), env_source="spawner"))

    assert steps == [
        RowChange("steps", (RUN, name), {"status": "pending"}) for name in ("a", "fix")
    ]


@pytest.mark.parametrize(
    ("event", "columns"),
    [
        (StepQueued(step="a", pool="default"), {"status": "pending"}),
        (StepDelayed(step="a", until=NOW), {"status": "waiting"}),
        (StepFannedOut(step="a", taken=True), {"status": "running"}),
        (
            AttemptStarted(step="a", attempt=2, node="n", holder="h"),
            {"status": "running", "attempts": 2},
        ),
    ],
)
def test_a_steps_row_follows_its_events(event, columns):
    assert puts(event) == [RowChange("steps", (RUN, "a"), columns)]


def test_a_steps_end_is_a_checkpoint():
    assert puts(StepEnded(step="a", status="skipped")) == [
        RowChange("steps", (RUN, "a"), {"status": "skipped"}),
        RowChange("checkpoints", (RUN, 4), {"step": "a", "status": "skipped", "time": NOW}),
    ]


def test_a_late_report_replaces_the_cost_of_a_lost_attempt():
    spend = (Spend(model="small", cost_usd=0.5),)
    [lost] = puts(AttemptLost(step="a", attempt=1, spend=(UNKNOWN_SPEND,)))
    [reported, summed] = puts(AttemptEnded(step="a", attempt=1, status="succeeded", spend=spend))

    assert lost[:2] == reported[:2] == ("costs", (RUN, "a", 1))
    costs = [json.loads(put.columns["spend"])[0]["cost_usd"] for put in (lost, reported)]
    assert costs == [None, 0.5]
    assert summed == RowChange("hourly_costs", ("shop", NOW), {"nano_usd": 500_000_000}, adds=True)


def test_a_late_report_adds_to_the_hours_cost_only_what_the_loss_had_not():
    told, whole = ((Spend(model="small", cost_usd=usd),) for usd in (0.5, 0.75))
    lost = AttemptLost(step="a", attempt=1, spend=(*told, UNKNOWN_SPEND))
    late = AttemptEnded(step="a", attempt=1, status="lost", spend=whole, spend_when_lost=told)
    added = [puts(event)[-1].columns["nano_usd"] for event in (lost, late)]
    assert added == [500_000_000, 250_000_000]


def test_a_stop_under_way_and_a_fork_not_taken_change_nothing():
    assert puts(RunStopping(status="failed")) == puts(StepFannedOut(step="a", taken=False)) == []


def test_an_unknown_event_is_a_fault_only_in_a_run():
    unknown = recorded(RunEnded(status="failed"))._replace(type="relay.not.known")

    assert list(project(unknown._replace(stream="workspace/shop/shop"))) == []
    with pytest.raises(ValueError, match="later release"):
        list(project(unknown))
