"""Sends commands to the orchestrator, and gets each attempt's outcome into the log.

Both retry for as long as the orchestrator, NATS or Postgres is down.
"""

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

SYNC_AFTER_SECONDS = 0.25
"""How long a report may go unanswered before the spool is synced to disk.

A report that is answered sooner is on Postgres's disk, and never needs to be on this one.
"""


@dataclass(frozen=True)
class OrchestratorClient:
    """Sends the commands of the spawner `node` to the orchestrator."""

    bus: Bus
    node: str

    async def ask(
        self, command: Command[AnswerT], workspace: str, traceparent: str | None = None
    ) -> AnswerT:
        """Send a command, retry through any outage, and return the answer.

        Every try has the same id, so a claim whose answer was lost is answered again.
        """
        origin = Origin(
            id=new_id(), workspace=workspace, actor=f"spawner:{self.node}", traceparent=traceparent
        )
        answer, _ = await retry_on_outage(
            lambda: self.bus.request(origin, command), command.subject
        )
        return answer


class OutcomeReporter:
    """Reports outcomes to the orchestrator, and keeps each in the spool until the log has it."""

    def __init__(
        self, spool: Spool, blobs: PostgresBlobs, orchestrator: OrchestratorClient
    ) -> None:
        self._spool = spool
        self._blobs = blobs
        self._orchestrator = orchestrator
        self._overdue = asyncio.Event()

    async def sync_forever(self) -> NoReturn:
        """Sync the spool whenever a report has gone unanswered for too long."""

        async def sync() -> None:
            await self._overdue.wait()
            self._overdue.clear()
            await asyncio.to_thread(self._spool.sync)

        await run_every(0, sync, "syncing the spool")

    async def report(
        self, entry: SpoolEntry, next_for: Claimant | None = None
    ) -> Assignment | None:
        """Report an attempt's outcome, and return once the log has it.

        With `next_for`, the same request claims the run's next attempt, which is returned if one
        was due.
        """
        self._spool.put(entry)
        sync_timer = asyncio.get_running_loop().call_later(SYNC_AFTER_SECONDS, self._overdue.set)
        assignment = await self._deliver(entry, next_for)
        sync_timer.cancel()
        self._spool.remove(entry)
        return assignment

    async def _deliver(self, entry: SpoolEntry, next_for: Claimant | None) -> Assignment | None:
        """Send the report until it is stored. An outcome that is refused becomes a failure."""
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
