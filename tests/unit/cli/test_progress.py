from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from rich.console import Console

from relay_cli.commands.runs.progress import RunProgress
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptProgressed,
    AttemptStarted,
    StepEnded,
    StepQueued,
)
from relay_proto.spend import Spend

QUEUED = StepQueued(step="a", pool="gpu")


def footer(*events, seconds_ago):
    progress = RunProgress(SimpleNamespace(run_id="run", steps={"a": None}))
    time = datetime.now(UTC) - timedelta(seconds=seconds_ago)
    for event in events:
        progress.apply(SimpleNamespace(event=lambda event=event: event, time=time))
    console = Console(width=100)
    with console.capture() as shown:
        console.print(progress)
    return shown.get()


def test_a_step_that_nobody_claims_names_its_pool():
    assert "waits for a spawner of pool 'gpu'" in footer(QUEUED, seconds_ago=10)
    assert "waits" not in footer(QUEUED, seconds_ago=0)


def test_the_footer_counts_what_runs_and_what_is_done():
    started = AttemptStarted(step="a", attempt=1, node="n", holder="h")
    running = footer(QUEUED, started, seconds_ago=10)
    assert "0 of 1 steps done, 1 running" in running
    assert "waits" not in running
    assert "1 of 1 steps done" in footer(StepEnded(step="a", status="skipped"), seconds_ago=0)


def test_the_footer_has_a_running_attempts_cost_and_counts_it_once():
    told = {"step": "a", "attempt": 1, "spend": [Spend(model="m", cost_usd=0.25)]}
    events = AttemptProgressed(**told), AttemptLost(**told), AttemptEnded(**told, status="lost")
    for count in (1, 3):
        assert "cost $0.25" in footer(*events[:count], seconds_ago=0)
