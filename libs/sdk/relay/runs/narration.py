"""Describes a run and its events in words, for people.

The CLI prints these lines, and an `Orchestrator` that has a logger logs them.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple

from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptStarted,
    RunResumed,
    StepAsked,
    StepAwaitingEvent,
    StepDelayed,
    StepEnded,
    StepWaiting,
)
from relay_proto.runs.failures import Failure
from relay_proto.runs.views import RunDetails, StepCounts, StepWait
from relay_proto.spend import SpendTotal
from relay_proto.streams import Event

SHOWN_RERUNS = 20

Tone = Literal["started", "succeeded", "failed", "skipped", "cancelled", "waiting"]
"""The kind of news in a line, by which the CLI picks its symbol and colour."""


class ProgressLine(NamedTuple):
    """One line of progress. `step` is empty if the line is about the whole run."""

    tone: Tone
    step: str
    text: str


def describe_event(event: Event) -> ProgressLine | None:
    """Return the line for an event, or None if the event is only bookkeeping."""
    match event:
        case AttemptStarted():
            again = f" attempt {event.attempt}" if event.attempt > 1 else ""
            return ProgressLine("started", event.step, f"started{again}")
        case AttemptLost() | AttemptEnded(status="lost"):
            return ProgressLine(
                "waiting", event.step, f"attempt {event.attempt} was lost with its spawner"
            )
        case AttemptEnded(status="failed", error=error) if error:
            return ProgressLine(
                "failed", event.step, f"attempt {event.attempt} failed: {first_line(error)}"
            )
        case StepDelayed() | StepWaiting():
            return ProgressLine("waiting", event.step, f"goes on at {format_time(event.until)}")
        case StepAsked():
            return ProgressLine("waiting", event.step, "waits for an answer")
        case StepAwaitingEvent():
            return ProgressLine("waiting", event.step, f"waits for the event {event.event}")
        case StepEnded(kept_from=str(parent)):
            return ProgressLine("skipped", event.step, f"is kept from run {parent}")
        case StepEnded():
            route = f", on to {event.route}" if event.route else ""
            return ProgressLine(event.status, event.step, f"{event.status}{route}")
        case RunResumed():
            return ProgressLine("started", "", "resumed")
    return None


def first_line(error: Failure) -> str:
    """Return the first line of a failure's message, without the lead-in to the step's output."""
    return error.message.partition("\n")[0].removesuffix(" Its output ended:")


def format_time(time: datetime) -> str:
    """Format a time in the local zone, with the date only if it is not today."""
    local = time.astimezone()
    is_today = local.date() == datetime.now().astimezone().date()
    return f"{local:%T}" if is_today else f"{local:%F %T}"


def list_steps(steps: Sequence[str], count: int, most: int) -> str:
    """List at most `most` steps, and say how many of `count` are left out."""
    shown = steps[:most]
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return ", ".join(shown) + more


def describe_failed_and_skipped(tally: StepCounts, most: int) -> str:
    """Count and name both kinds, as in "1 failed: tests; 2 skipped: publish, announce"."""
    kinds = [
        ("failed", tally.failed_steps, tally.steps_failed),
        ("skipped", tally.skipped_steps, tally.steps_skipped),
    ]
    return "; ".join(
        f"{count:,} {kind}: {list_steps(steps, count, most)}"
        for kind, steps, count in kinds
        if count
    )


def describe_wait(wait: StepWait) -> str:
    """Say what a step waits for, since when, and until when."""
    until = f", until {format_time(wait.until)}" if wait.until else ""
    return f"waits for {wait.message}, since {format_time(wait.since)}{until}"


def format_cost(total: SpendTotal) -> str:
    """Format a cost, with `~` if it is estimated and `+` if part of it is unknown.

    An unknown cost never reads as zero.
    """
    if total.cost_usd is None:
        return "unknown"
    decimals = 2 if total.cost_usd >= 1 or total.cost_usd == 0 else 4
    prefix = "~" if total.cost_estimated else ""
    suffix = "+" if total.cost_incomplete else ""
    return f"{prefix}${total.cost_usd:,.{decimals}f}{suffix}"


def describe_reruns(run: RunDetails) -> list[str]:
    """Say why a fork runs steps again, in one line for each step."""
    shown = islice(run.reruns.items(), SHOWN_RERUNS)
    lines = [f"{step} runs again. {reason}" for step, reason in shown]
    more = len(run.reruns) - SHOWN_RERUNS
    if more > 0:
        lines.append(f"So do {more:,} more. `relay show {run.run_id} --json` has them as `reruns`.")
    return lines


def describe_billing(run: RunDetails) -> list[str]:
    """Say who answers the run's prompts, and who pays."""
    providers = list(run.providers)
    lines = []
    if "scripted" in providers:
        providers.remove("scripted")
        lines.append("Model replies are scripted, from replies.json. They cost nothing.")
    if providers:
        terms = {
            "subscription": "subscription (API keys are withheld)",
            "api": "api (metered: API keys are passed on)",
        }
        lines.append(f"Provider: {', '.join(providers)}. Billing: {terms[run.billing]}.")
    return lines
