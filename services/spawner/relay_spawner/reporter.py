"""Getting an outcome into the log, whatever is down."""

import asyncio
from typing import NoReturn

from relay_platform.log.blobs import Blobs
from relay_platform.logging import log
from relay_platform.outages import every, persist
from relay_proto.errors import InvalidRequest, LimitExceeded, NotFound, RelayError
from relay_proto.runs.commands import ReportAttempt
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.values import Assignment, Claimant, Outcome
from relay_spawner.runs.orchestrator import Orchestrator
from relay_spawner.runs.spool import Entry, Spool

SYNC_AFTER_SECONDS = 0.25
"""A report that is acknowledged sooner is on Postgres's disk, and never needs to be on this one."""


class Reporter:
    def __init__(self, spool: Spool, blobs: Blobs, orchestrator: Orchestrator) -> None:
        self._spool, self._blobs, self._orchestrator = spool, blobs, orchestrator
        self._overdue = asyncio.Event()

    async def keep_synced(self) -> NoReturn:
        async def sync() -> None:
            await self._overdue.wait()
            self._overdue.clear()
            await asyncio.to_thread(self._spool.sync)

        await every(0, sync, "syncing the spool")

    async def report(self, entry: Entry, next_for: Claimant | None = None) -> Assignment | None:
        """Gives the next attempt, if `next_for` asked for one and one was due."""
        self._spool.put(entry)
        alarm = asyncio.get_running_loop().call_later(SYNC_AFTER_SECONDS, self._overdue.set)
        assignment = await self._deliver(entry, next_for)
        alarm.cancel()
        self._spool.settle(entry)
        return assignment

    async def _deliver(self, entry: Entry, next_for: Claimant | None) -> Assignment | None:
        assert entry.outcome
        outcome = entry.outcome
        while True:
            command = ReportAttempt(
                run_id=entry.run_id,
                step=entry.step,
                attempt=entry.attempt,
                outcome=outcome,
                next_for=next_for,
            )
            try:
                return await self._send(entry, command)
            except NotFound:
                return None
            except (InvalidRequest, LimitExceeded) as refusal:
                # Under a live lease, an attempt that is never reported would run for ever.
                message = f"Its outcome cannot be stored. {refusal}"
                error = Failure(code=FailureCode.LIMIT_EXCEEDED, message=message)
                outcome = Outcome(status="failed", error=error, spend=outcome.spend[:100])
            except RelayError as refusal:
                log.error("a report was refused", run=entry.run_id, error=str(refusal))
            await asyncio.sleep(1)

    async def _send(self, entry: Entry, command: ReportAttempt) -> Assignment | None:
        if blobs := command.blobs().values():
            await persist(lambda: self._blobs.put(entry.workspace, blobs), "putting blobs")
        claimed = await self._orchestrator.ask(command, entry.workspace, entry.traceparent)
        return claimed.assignment
