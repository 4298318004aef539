"""Following a run in a terminal: a line for each thing that happens, above a live footer."""

from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from relay import narration
from relay.client import Client
from relay_cli.terminal import err, plain, seconds
from relay_proto.cloudevents import CloudEvent
from relay_proto.runs.events import AttemptEnded, AttemptLost, AttemptStarted, StepEnded, StepQueued
from relay_proto.runs.views import RunFacts
from relay_proto.spend import Spend, Total

MARKS: dict[str, tuple[str, str]] = {
    "started": ("▸", "dim"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "skipped": ("-", "dim"),
    "cancelled": ("■", "yellow"),
    "waiting": ("…", "yellow"),
}
SHOWN_RUNNING = 8
UNCLAIMED_SECONDS = 3
"""After this long, the footer names the pool that a step waits for. It may be misspelt."""


def introduce(run: RunFacts) -> None:
    err.print(plain(f"Run {run.run_id}: {run.flow} {run.flow_version}"), style="bold")
    for sentence in narration.billing(run):
        err.print(sentence)


async def follow(client: Client, run: RunFacts, shown_after: int = 0) -> None:
    """Until the run stops running. Events up to version `shown_after` count, but are not shown."""
    progress = Progress(run)
    with Live(progress, console=err, transient=True, refresh_per_second=8):
        async for event in client.events(run.run_id):
            if (line := progress.take(event)) and event.relayversion > shown_after:
                err.print(line)


class Progress:
    def __init__(self, run: RunFacts) -> None:
        self._total, self._width = len(run.steps), min(max(map(len, run.steps)), 32)
        self._running: dict[str, datetime] = {}
        self._queued: dict[str, tuple[datetime, str]] = {}
        self._took: dict[str, float] = {}
        self._spends: dict[str, dict[int, tuple[Spend, ...]]] = {}
        self._done: set[str] = set()
        self._spent: list[Spend] = []
        self._spinner = Spinner("dots", style="cyan")

    def take(self, recorded: CloudEvent) -> Text | None:
        match event := recorded.event():
            case StepQueued():
                self._queued[event.step] = (recorded.time, event.pool)
            case AttemptStarted():
                self._queued.pop(event.step, None)
                self._running[event.step] = recorded.time
            case AttemptEnded() | AttemptLost():
                if began := self._running.pop(event.step, None):
                    self._took[event.step] = (recorded.time - began).total_seconds()
                self._spends.setdefault(event.step, {})[event.attempt] = event.spend
                self._spent += event.spend
            case StepEnded():
                self._queued.pop(event.step, None)
                if not event.halts:
                    self._done.add(event.step)
        line = narration.narrate(event)
        # On a terminal, the footer shows what has started.
        if not line or (err.is_terminal and line.text == "started"):
            return None
        mark, style = MARKS[line.tone]
        text = Text.assemble(
            (mark, style), " ", line.step.ljust(self._width), "  ", plain(line.text)
        )
        if isinstance(event, StepEnded):
            text.append(self._figures(event.step), "dim")
        return text

    def __rich__(self) -> RenderableType:
        """Drawn from another thread, so it reads copies."""
        now, running = datetime.now(UTC), list(self._running.items())
        rows = [
            Text(f"▸ {step.ljust(self._width)}  {seconds((now - began).total_seconds())}", "cyan")
            for step, began in running[:SHOWN_RUNNING]
        ]
        rows += [
            Text(f"… {step.ljust(self._width)}  waits for a spawner of pool {pool!r}", "yellow")
            for step, (since, pool) in list(self._queued.items())[:SHOWN_RUNNING]
            if (now - since).total_seconds() > UNCLAIMED_SECONDS
        ]
        counts = f"{len(self._done)} of {self._total} steps done, {len(running)} running"
        cost = narration.cost(Total.of(self._spent))
        self._spinner.update(text=Text(f"{counts}, cost {cost}. Ctrl-C detaches.", "dim"))
        return Group(*rows, self._spinner)

    def _figures(self, step: str) -> str:
        figures = [seconds(self._took[step])] if step in self._took else []
        if spends := [spend for each in self._spends.get(step, {}).values() for spend in each]:
            figures.append(narration.cost(Total.of(spends)))
        return f"  ({', '.join(figures)})" if figures else ""
