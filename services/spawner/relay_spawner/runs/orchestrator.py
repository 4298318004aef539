"""Talking to the orchestrator, for as long as it takes."""

import asyncio
from dataclasses import dataclass
from typing import NoReturn

from relay_platform.bus.client import Bus
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage, run_every
from relay_proto.errors import InvalidRequest, LimitExceeded, NotFound, RelayError
from relay_proto.runs.commands import ReportAttempt
from relay_proto.runs.failures import Failure, FailureCode
from relay_proto.runs.values import Assignment, AttemptOutcome, Claimant
from relay_proto.streams import AnswerT, Command, Origin, new_id
from relay_spawner.runs.spool import Spool, SpoolEntry


@dataclass(frozen=True)
class OrchestratorClient:
    bus: Bus
    node: str

    async def ask(
        self, command: Command[AnswerT], workspace: str, traceparent: str | None = None
    ) -> AnswerT:
        """Every try has the same id, so a claim whose answer was lost is not lost with it."""
        origin = Origin(
            id=new_id(), workspace=workspace, actor=f"spawner:{self.node}", traceparent=traceparent
        )
        answer, _ = await retry_on_outage(
            lambda: self.bus.request(origin, command), command.subject
        )
        return answer


SYNC_AFTER_SECONDS = 0.25
"""A report that is acknowledged sooner is on Postgres's disk, and never needs to be on this one."""


class OutcomeReporter:
    def __init__(
        self, spool: Spool, blobs: PostgresBlobs, orchestrator: OrchestratorClient
    ) -> None:
        self._spool, self._blobs, self._orchestrator = spool, blobs, orchestrator
        self._overdue = asyncio.Event()

    async def keep_synced(self) -> NoReturn:
        async def sync() -> None:
            await self._overdue.wait()
            self._overdue.clear()
            await asyncio.to_thread(self._spool.sync)

        await run_every(0, sync, "syncing the spool")

    async def report(
        self, entry: SpoolEntry, next_for: Claimant | None = None
    ) -> Assignment | None:
        """Gives the next attempt, if `next_for` asked for one and one was due."""
        self._spool.put(entry)
        alarm = asyncio.get_running_loop().call_later(SYNC_AFTER_SECONDS, self._overdue.set)
        assignment = await self._deliver(entry, next_for)
        alarm.cancel()
        self._spool.settle(entry)
        return assignment

    async def _deliver(self, entry: SpoolEntry, next_for: Claimant | None) -> Assignment | None:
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
                outcome = AttemptOutcome(status="failed", error=error, spend=outcome.spend[:100])
            except RelayError as refusal:
                logger.error("a report was refused", run=entry.run_id, error=str(refusal))
            await asyncio.sleep(1)

    async def _send(self, entry: SpoolEntry, command: ReportAttempt) -> Assignment | None:
        if blobs := command.blobs().values():
            await retry_on_outage(lambda: self._blobs.put(entry.workspace, blobs), "putting blobs")
        claimed = await self._orchestrator.ask(command, entry.workspace, entry.traceparent)
        return claimed.assignment
