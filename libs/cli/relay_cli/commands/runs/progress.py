"""Following a run in a terminal: a line for each thing that happens, above a live footer."""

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
SHOWN_RUNNING, MAX_NAME_WIDTH = 8, 32
UNCLAIMED_SECONDS = 3
"""After this long, the footer names the pool that a step waits for. It may be misspelt."""


def print_run_heading(run: RunDetails) -> None:
    err.print(plain_text(f"Run {run.run_id}: {run.flow} {run.flow_version}"), style="bold")
    if run.forked_from:
        err.print(f"Forked from run {run.forked_from}")
    for sentence in narration.describe_reruns(run):
        err.print(plain_text(sentence))
    for sentence in narration.describe_billing(run):
        err.print(sentence)


class RunProgress:
    """Events up to version `shown_after` count, but are not shown."""

    def __init__(self, run: RunDetails, shown_after: int = 0) -> None:
        self._run_id, self._shown_after, self.version = run.run_id, shown_after, 0
        self._total = sum(not ids.scope_of(step) for step in run.steps)
        self._width = min(max(map(len, run.steps)), MAX_NAME_WIDTH)
        self._running: dict[str, datetime] = {}
        self._queued: dict[str, tuple[datetime, str]] = {}
        self._sizes: dict[str, int] = {}
        self._bodies: dict[str, str] = {}
        self._took: dict[str, float] = {}
        self._spends: dict[str, dict[int, tuple[Spend, ...]]] = {}
        self._done: set[str] = set()
        self._spinner = Spinner("dots", style="cyan")

    async def follow(self, client: RunClient, past_a_pause: bool = False) -> None:
        """From where it left off, until the run ends or pauses; or until it stirs again."""
        watching = asyncio.create_task(self._name_idle_pools())
        try:
            with Live(self, console=err, transient=True, refresh_per_second=8):
                if past_a_pause:
                    async with aclosing(client.events(self._run_id, self.version)) as events:
                        await anext(events, None)
                async for event in client.events(self._run_id, self.version, until="pause"):
                    self.version = event.relayversion
                    if (line := self.take(event)) and self.version > self._shown_after:
                        err.print(line)
        finally:
            watching.cancel()

    async def _name_idle_pools(self) -> None:
        """Where there is no footer to do so."""
        named: set[str] = set()
        while not err.is_terminal:
            await asyncio.sleep(1)
            for step, pool in self._unclaimed():
                if pool not in named:
                    named.add(pool)
                    err.print(self._waits(step, pool))

    def _unclaimed(self) -> list[tuple[str, str]]:
        long_ago = datetime.now(UTC) - timedelta(seconds=UNCLAIMED_SECONDS)
        return [(s, pool) for s, (since, pool) in list(self._queued.items()) if since < long_ago]

    def _waits(self, step: str, pool: str) -> Text:
        return Text(f"… {step.ljust(self._width)}  waits for a spawner of pool {pool!r}", "yellow")

    def take(self, recorded: CloudEvent) -> Text | None:
        match event := recorded.event():
            case StepOpened():
                self._sizes[event.step] = event.size
            case BodyStarted():
                number, size = event.index + 1, self._sizes[event.step]
                at = f"item {number:,} of {size:,}" if event.item else f"iteration {number}"
                self._bodies[event.step] = at
            case StepQueued():
                self._queued[event.step] = (recorded.time, event.pool)
            case AttemptStarted():
                self._queued.pop(event.step, None)
                self._running[event.step] = recorded.time
            case AttemptEnded() | AttemptLost():
                if began := self._running.pop(event.step, None):
                    self._took[event.step] = (recorded.time - began).total_seconds()
                self._spends.setdefault(event.step, {})[event.attempt] = event.spend
            case AttemptProgressed():
                self._spends.setdefault(event.step, {})[event.attempt] = event.spend
            case StepEnded():
                self._queued.pop(event.step, None)
                self._bodies.pop(event.step, None)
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
            text.append(self._figures(event.step), "dim")
        return text

    def __rich__(self) -> RenderableType:
        """Drawn from another thread, so it reads copies."""
        now, running = datetime.now(UTC), list(self._running.items())
        under_way = list(self._bodies.items())[:SHOWN_RUNNING] + [
            (step, format_duration((now - began).total_seconds()))
            for step, began in running[:SHOWN_RUNNING]
        ]
        rows = [Text(f"▸ {step.ljust(self._width)}  {at}", "cyan") for step, at in under_way]
        rows += [self._waits(step, pool) for step, pool in self._unclaimed()[:SHOWN_RUNNING]]
        counts = f"{len(self._done)} of {self._total} steps done, {len(running)} running"
        attempts = (spend for step in self._spends.values() for spend in step.values())
        cost = narration.format_cost(SpendTotal.of(chain.from_iterable(attempts)))
        self._spinner.update(text=Text(f"{counts}, cost {cost}. Ctrl-C detaches.", "dim"))
        return Group(*rows, self._spinner)

    def _figures(self, step: str) -> str:
        figures = [format_duration(self._took[step])] if step in self._took else []
        if spends := [spend for each in self._spends.get(step, {}).values() for spend in each]:
            figures.append(narration.format_cost(SpendTotal.of(spends)))
        return f"  ({', '.join(figures)})" if figures else ""
