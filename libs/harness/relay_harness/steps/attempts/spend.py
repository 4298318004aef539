"""Follows what a running attempt spends: prices it, reports it, and stops it at its budget."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from relay_harness.providers.base import Meter
from relay_harness.providers.pricing import (
    CostSettings,
    cost_by_model,
    load_price_list,
    needs_price,
)
from relay_proto.errors import RelayError
from relay_proto.runs.commands import ReportProgress
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.values import Assignment
from relay_proto.spend import OVER_BUDGET, Spend, known_usd

UNBUDGETED_REPORT_SECONDS = 2.0
"""With no budget, the reports matter only after a crash, so they are batched for this long."""

_OVER_BUDGET = Failure(
    code=FailureCode.BUDGET,
    message="It was stopped, because the budget is spent.",
    reason=OVER_BUDGET,
)


@dataclass(frozen=True)
class Accounting:
    """Where an attempt gets its prices from, and where it sends what it has spent so far."""

    read_settings: Callable[[], CostSettings]
    report: Callable[[ReportProgress], Awaitable[object]]


class SpendMonitor:
    """Watches one attempt's meter, and calls `stop` when the attempt must spend no more.

    The attempt's own spend is checked here, which also works during an outage. The run adds up what
    all its attempts spend, and its verdict arrives through `note_run_over_budget`.
    """

    def __init__(
        self, assignment: Assignment, accounting: Accounting, stop: Callable[[Failure], None]
    ) -> None:
        self.meter = Meter()
        self._assignment = assignment
        self._accounting = accounting
        self._stop = stop
        self._settings = CostSettings()
        self._run_is_over_budget = False
        self._changed = asyncio.Event()

    @property
    def spend(self) -> tuple[Spend, ...]:
        """What the attempt has spent so far, by model, with prices applied."""
        return cost_by_model(self.meter.spend, self._settings.prices)

    def note_run_over_budget(self) -> None:
        """Stop the attempt, unless its model has already given its last reply."""
        self._run_is_over_budget = True
        self._enforce_budget()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[CostSettings]:
        """Enforce the budget and report the spend during the block. Provide the cost settings."""
        self._settings = self._accounting.read_settings()
        if self._assignment.budget_left_usd is not None:
            await asyncio.to_thread(load_price_list)
        # React on the next turn of the loop, since one usage report sets several of its fields.
        loop = asyncio.get_running_loop()
        self.meter.on_change = partial(loop.call_soon_threadsafe, self._on_change)
        reporting = asyncio.create_task(self._keep_reporting())
        try:
            yield self._settings
        finally:
            self.meter.on_change = None
            reporting.cancel()

    def _on_change(self) -> None:
        self._changed.set()
        self._enforce_budget()

    def _enforce_budget(self) -> None:
        left = self._assignment.budget_left_usd
        if left is None or self.meter.replied:
            return
        spend = self.spend
        unpriced = [part.model for part in spend if needs_price(part)]
        if self._run_is_over_budget or round(known_usd(spend) - left, 9) > 0:
            self._stop(_OVER_BUDGET)
        elif unpriced and not self.meter.cost_follows:
            message = f"It was stopped, because the model {unpriced[0]!r} has no known price."
            self._stop(Failure(code=FailureCode.BUDGET, message=message, reason="unknown-cost"))

    async def _keep_reporting(self) -> None:
        reported = ReportProgress(
            run_id=self._assignment.run_id,
            step=self._assignment.step,
            attempt=self._assignment.attempt,
        )
        while True:
            await self._changed.wait()
            if self._assignment.budget_left_usd is None:
                await asyncio.sleep(UNBUDGETED_REPORT_SECONDS)
            self._changed.clear()
            latest = {"spend": self.spend, "session_id": self.meter.session_id}
            progress = ReportProgress(**dict(reported) | latest)
            if progress != reported:
                with suppress(RelayError):  # The attempt's outcome has the whole spend too.
                    await self._accounting.report(progress)
                    reported = progress
