"""Shows a run's progress on stderr: a line for each thing that happens, above a live footer.

`follow` uses this while a command stays with a run. The words come from the SDK's narration.
"""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from itertools import chain

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from relay.runs import narration
from relay.runs.client import RunClient
from relay_cli.terminal import err, format_duration, plain_text
from relay_flows import ids
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.runs.events import (
    AttemptEnded,
    AttemptLost,
    AttemptProgressed,
    AttemptStarted,
    BodyStarted,
    StepEnded,
    StepOpened,
    StepQueued,
)
from relay_proto.runs.views import RunDetails
from relay_proto.spend import Spend, SpendTotal

MARKS: dict[str, tuple[str, str]] = {
    "started": ("▸", "dim"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "skipped": ("-", "dim"),
    "cancelled": ("■", "yellow"),
    "waiting": ("…", "yellow"),
}
"""The symbol and the style for each status of a step or a run."""
SHOWN_RUNNING = 8
"""How many steps the footer lists of each kind: in a body, running, and unclaimed."""
MAX_NAME_WIDTH = 32
UNCLAIMED_SECONDS = 3
"""After this long, the footer names the pool that a step waits for, in case it is misspelt."""


def print_run_heading(run: RunDetails) -> None:
    """Print the run's id and flow, where it was forked from, and who pays for it."""
    err.print(plain_text(f"Run {run.run_id}: {run.flow} {run.flow_version}"), style="bold")
    if run.forked_from:
        err.print(f"Forked from run {run.forked_from}")
    for sentence in narration.describe_reruns(run):
        err.print(plain_text(sentence))
    for sentence in narration.describe_billing(run):
        err.print(sentence)


class RunProgress:
    """Folds a run's events into lines of progress, and renders itself as the live footer.

    Events up to version `shown_after` count towards the footer, but are not printed.
    """

    def __init__(self, run: RunDetails, shown_after: int = 0) -> None:
        self._run_id = run.run_id
        self._shown_after = shown_after
        self.version = 0
        """The version of the last event that was read."""
        self._step_count = sum(not ids.scope_of(step) for step in run.steps)
        self._width = min(max(map(len, run.steps)), MAX_NAME_WIDTH)
        self._started_at: dict[str, datetime] = {}
        self._queued: dict[str, tuple[datetime, str]] = {}
        self._body_counts: dict[str, int] = {}
        self._current_body: dict[str, str] = {}
        self._durations: dict[str, float] = {}
        self._spends: dict[str, dict[int, tuple[Spend, ...]]] = {}
        self._done: set[str] = set()
        self._spinner = Spinner("dots", style="cyan")

    async def follow(self, client: RunClient, through_pause: bool = False) -> None:
        """Print the events after `version`, until the run ends or pauses.

        With `through_pause`, the run is paused already, so first wait for its next event.
        """
        reporter = asyncio.create_task(self._report_idle_pools())
        try:
            with Live(self, console=err, transient=True, refresh_per_second=8):
                if through_pause:
                    async with aclosing(client.events(self._run_id, self.version)) as events:
                        await anext(events, None)
                async for event in client.events(self._run_id, self.version, until="pause"):
                    self.version = event.relayversion
                    line = self.apply(event)
                    if line and self.version > self._shown_after:
                        err.print(line)
        finally:
            reporter.cancel()

    async def _report_idle_pools(self) -> None:
        """Name each pool that claims no step, once. On a terminal, the footer does this instead."""
        named: set[str] = set()
        while not err.is_terminal:
            await asyncio.sleep(1)
            for step, pool in self._unclaimed_steps():
                if pool not in named:
                    named.add(pool)
                    err.print(self._waiting_line(step, pool))

    def _unclaimed_steps(self) -> list[tuple[str, str]]:
        """Return each step that has been queued for too long, with its pool."""
        cutoff = datetime.now(UTC) - timedelta(seconds=UNCLAIMED_SECONDS)
        return [
            (step, pool) for step, (since, pool) in list(self._queued.items()) if since < cutoff
        ]

    def _waiting_line(self, step: str, pool: str) -> Text:
        return Text(f"… {step.ljust(self._width)}  waits for a spawner of pool {pool!r}", "yellow")

    def apply(self, recorded: CloudEvent) -> Text | None:
        """Update the footer's state with an event, and return the line to print for it, if any."""
        match event := recorded.event():
            case StepOpened():
                self._body_counts[event.step] = event.size
            case BodyStarted():
                number = event.index + 1
                count = self._body_counts[event.step]
                position = f"item {number:,} of {count:,}" if event.item else f"iteration {number}"
                self._current_body[event.step] = position
            case StepQueued():
                self._queued[event.step] = (recorded.time, event.pool)
            case AttemptStarted():
                self._queued.pop(event.step, None)
                self._started_at[event.step] = recorded.time
            case AttemptEnded() | AttemptLost():
                if began := self._started_at.pop(event.step, None):
                    self._durations[event.step] = (recorded.time - began).total_seconds()
                self._spends.setdefault(event.step, {})[event.attempt] = event.spend
            case AttemptProgressed():
                self._spends.setdefault(event.step, {})[event.attempt] = event.spend
            case StepEnded():
                self._queued.pop(event.step, None)
                self._current_body.pop(event.step, None)
                if not event.halts and not ids.scope_of(event.step):
                    self._done.add(event.step)
        line = narration.describe_event(event)
        # On a terminal, the footer shows what has started.
        if not line or (err.is_terminal and line.text == "started"):
            return None
        self._width = max(self._width, min(len(line.step), MAX_NAME_WIDTH))
        mark, style = MARKS[line.tone]
        text = Text.assemble(
            (mark, style), " ", line.step.ljust(self._width), "  ", plain_text(line.text)
        )
        if isinstance(event, StepEnded):
            text.append(self._time_and_cost(event.step), "dim")
        return text

    def __rich__(self) -> RenderableType:
        """Render the footer. Rich calls this from another thread, so it iterates over copies."""
        now = datetime.now(UTC)
        running = list(self._started_at.items())
        under_way = list(self._current_body.items())[:SHOWN_RUNNING] + [
            (step, format_duration((now - began).total_seconds()))
            for step, began in running[:SHOWN_RUNNING]
        ]
        rows = [
            Text(f"▸ {step.ljust(self._width)}  {detail}", "cyan") for step, detail in under_way
        ]
        rows += [
            self._waiting_line(step, pool) for step, pool in self._unclaimed_steps()[:SHOWN_RUNNING]
        ]
        counts = f"{len(self._done)} of {self._step_count} steps done, {len(running)} running"
        attempts = (spend for step in self._spends.values() for spend in step.values())
        cost = narration.format_cost(SpendTotal.of(chain.from_iterable(attempts)))
        self._spinner.update(text=Text(f"{counts}, cost {cost}. Ctrl-C detaches.", "dim"))
        return Group(*rows, self._spinner)

    def _time_and_cost(self, step: str) -> str:
        figures = [format_duration(self._durations[step])] if step in self._durations else []
        spends = list(chain.from_iterable(self._spends.get(step, {}).values()))
        if spends:
            figures.append(narration.format_cost(SpendTotal.of(spends)))
        return f"  ({', '.join(figures)})" if figures else ""
