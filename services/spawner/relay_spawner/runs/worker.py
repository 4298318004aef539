"""Claims the attempts that the orchestrator offers, runs them, and reports their outcomes.

An accepted offer takes a slot, and starts a chain. The chain claims the attempt, runs it and
reports it. The answer to a report may bring the run's next attempt, which goes on in the same slot
without a trip through the queue.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from nats.aio.msg import Msg
from pydantic import ValidationError

from relay.settings import read_cost_settings
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.steps.attempts.execution import AttemptExecution
from relay_harness.steps.attempts.spend import Accounting
from relay_host.processes.guardian import Guardian
from relay_host.processes.step_lock import Superseded
from relay_platform.bus.jetstream import WorkQueue
from relay_platform.log.stores import EncodedAnswer
from relay_platform.logging import bind_trace
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.tasks import BackgroundTasks
from relay_proto.errors import NotFound, Unavailable
from relay_proto.runs.commands import (
    AttemptOffer,
    ClaimAttempt,
    ConfirmAttempt,
    OutputChunk,
    ReadOutput,
    StopAttempt,
)
from relay_proto.runs.values import Assignment, AttemptOutcome, AttemptRef, Claimant
from relay_proto.streams import Done, Origin
from relay_spawner.agents.steps import AgentStepRunner
from relay_spawner.lease import SpawnerLease
from relay_spawner.runs.contexts import RunContextCache
from relay_spawner.runs.orchestrator import OrchestratorClient, OutcomeReporter
from relay_spawner.runs.slots import SHORTEST_DELAY_SECONDS, OfferBackoff, Slot, Slots
from relay_spawner.runs.spool import Spool, SpoolEntry

MAX_PULL = 64
"""The most offers that one pull takes from a queue."""


@dataclass
class _ClaimedAttempt:
    """An attempt, from its claim until its report is acknowledged."""

    workspace: str
    claimant: Claimant
    """The lease under which the attempt was claimed."""
    execution: AttemptExecution
    running: bool = True
    spooled: AttemptOutcome | None = None
    """What the spool would report for the attempt if this process died now."""

    def spool_entry(self, outcome: AttemptOutcome) -> SpoolEntry:
        assignment = self.execution.assignment
        return SpoolEntry(
            **_attempt_fields(assignment),
            workspace=self.workspace,
            traceparent=assignment.traceparent,
            outcome=outcome,
        )


@dataclass
class Worker:
    """Runs the attempts of one spawner. `service` connects its methods to the bus and to timers."""

    slots: Slots
    lease: SpawnerLease
    orchestrator: OrchestratorClient
    reporter: OutcomeReporter
    spool: Spool
    contexts: RunContextCache
    guardian: Guardian
    agent_steps: AgentStepRunner

    def __post_init__(self) -> None:
        self._providers = ProviderRegistry()
        self._attempts: dict[tuple[str, str, str, int], _ClaimedAttempt] = {}
        self._chains: set[asyncio.Task[None]] = set()
        self._tasks = BackgroundTasks()
        self._backoff = OfferBackoff()
        self._slot_freed = asyncio.Event()
        self._draining = False
        self._drained = False
        self._closing = False

    async def pull(self, queue: WorkQueue) -> None:
        """Pull as many offers of top-level runs as there are free slots for."""
        while not self.slots.free(depth=0) or self._draining:
            self._slot_freed.clear()
            await self._slot_freed.wait()
        await queue.pull(min(self.slots.free(depth=0), MAX_PULL))

    async def pull_nested(self, queue: WorkQueue) -> None:
        """Pull offers of runs that steps started. Any may be of a depth that has free slots."""
        if self._drained or self._closing:
            await asyncio.Future()  # Wait until the service cancels this loop.
        await queue.pull(MAX_PULL)

    def accept_offer(self, message: Msg) -> None:
        """Start a chain for an offer if there is a slot for it, and else give the offer back."""
        try:
            offer = AttemptOffer.model_validate_json(message.data)
        except ValidationError:
            self._tasks.start(message.term())
            return
        slot = Slot(offer.depth, offer.workspace, offer.run_id)
        if not self.slots.take(slot):
            self._tasks.start(self._postpone(message))
            return
        chain = self._tasks.start(self._run_chain(message, offer))
        self._chains.add(chain)
        chain.add_done_callback(partial(self._release_slot, slot))

    async def stop(self, origin: Origin, command: StopAttempt) -> EncodedAnswer:
        """Handle `StopAttempt`: cancel the attempt, or stop its spending if it is over budget."""
        attempt = self._attempts.get(_attempt_key(origin.workspace, command))
        if attempt and command.over_budget:
            attempt.execution.stop_spending()
        elif attempt:
            attempt.execution.stop("cancelled")
        return EncodedAnswer.of(Done())

    async def read_output(self, origin: Origin, query: ReadOutput) -> EncodedAnswer:
        """Handle `ReadOutput`: answer with a running attempt's output from an offset on."""
        attempt = self._attempts.get(_attempt_key(origin.workspace, query))
        if not attempt:
            raise Unavailable("The attempt has only just started, or ended.")
        transcript = attempt.execution.transcript
        data = transcript.since(query.offset)
        return EncodedAnswer.of(OutputChunk(data=data, next_offset=transcript.written))

    async def spool_progress(self) -> None:
        """Spool each running attempt's cost and last lines, in case it dies with this process."""
        for attempt in self._attempts.values():
            if not attempt.running:
                continue
            outcome = attempt.execution.outcome_if_lost()
            if outcome != attempt.spooled:
                attempt.spooled = outcome
                self.spool.put(attempt.spool_entry(outcome))

    async def drop_unwanted(self) -> None:
        """Stop the attempts that the orchestrator no longer wants.

        An attempt whose lease has ended runs on, until a replacement or a cancel rules it out.
        """
        for attempt in list(self._attempts.values()):
            if attempt.running and not await self._is_wanted(attempt):
                attempt.execution.stop("lost")

    async def drain(self, queue: WorkQueue, nested: WorkQueue) -> None:
        """Take no new work, and return when the log has the outcome of every attempt."""
        self._draining = True
        await queue.leave()
        while self._chains:
            await asyncio.wait(self._chains)
        self._drained = True
        await nested.leave()
        await self._tasks.finished()

    async def close(self, grace: float) -> bool:
        """End every attempt. Return whether the log has all the outcomes within `grace` seconds."""
        self._draining = True
        self._closing = True
        for attempt in self._attempts.values():
            attempt.execution.stop("lost")
        if self._chains:
            await asyncio.wait(self._chains, timeout=grace)
        return not self._chains

    def _may_claim(self, depth: int) -> bool:
        """In a drain, claim only the steps of runs that a running step may be waiting for."""
        if not self._draining:
            return True
        depths = (
            attempt.execution.assignment.depth
            for attempt in self._attempts.values()
            if attempt.running
        )
        return not self._closing and any(other < depth for other in depths)

    def _release_slot(self, slot: Slot, chain: asyncio.Task[None]) -> None:
        self._chains.discard(chain)
        self.slots.release(slot)
        self._slot_freed.set()

    async def _postpone(self, message: Msg) -> None:
        """Give the offer back, for another spawner or for a later time."""
        age = time.time() - message.metadata.timestamp.timestamp()
        delay = self._backoff.delay(age, time.monotonic())
        with suppress(*OUTAGE_ERRORS):
            await (message.nak(delay) if delay else message.term())

    async def _run_chain(self, message: Msg, offer: AttemptOffer) -> None:
        """Claim and run the offered attempt, and then each one that a report's answer brings."""
        if (offer.workspace, offer.run_id, offer.step, offer.attempt - 1) in self._attempts:
            # The offer replaces an attempt that is still running here, and that may yet succeed.
            await message.nak(delay=1)
            return
        await self.lease.ensure_current()
        if not self._may_claim(offer.depth):
            with suppress(*OUTAGE_ERRORS):
                # Nested offers are still pulled here, and would come straight back.
                await message.nak(SHORTEST_DELAY_SECONDS if offer.depth else None)
            return
        claimant = self.lease.claimant
        assignment = await self._claim(offer, claimant)
        with suppress(*OUTAGE_ERRORS):
            await message.ack()
        while assignment:
            assignment, claimant = await self._run_attempt(offer.workspace, assignment, claimant)

    async def _claim(self, offer: AttemptOffer, claimant: Claimant) -> Assignment | None:
        claim = ClaimAttempt(**_attempt_fields(offer), claimant=claimant)
        try:
            claimed = await self.orchestrator.ask(claim, offer.workspace, offer.traceparent)
        except NotFound:
            return None
        return claimed.assignment

    async def _run_attempt(
        self, workspace: str, assignment: Assignment, claimant: Claimant
    ) -> tuple[Assignment | None, Claimant]:
        """Run and report one attempt. Return the next one, if any, and the lease it is under."""
        bind_trace(assignment.span)
        run_agent = partial(self.agent_steps.run, workspace)
        confirm = partial(self._confirm_lease, claimant)
        report = partial(
            self.orchestrator.ask, workspace=workspace, traceparent=assignment.traceparent
        )
        accounting = Accounting(read_cost_settings, report)
        execution = AttemptExecution(
            assignment, self.guardian, self._providers, accounting, run_agent, confirm
        )
        key = _attempt_key(workspace, assignment)
        attempt = _ClaimedAttempt(workspace, claimant, execution)
        self._attempts[key] = attempt
        try:
            if self._closing:
                execution.stop("lost")
            outcome = await execution.run(partial(self.contexts.open, workspace, assignment))
            attempt.running = False
            # With every slot taken, the next step queues behind those that are waiting.
            # A step that was claimed under a lapsed lease would be lost as soon as it began.
            claims_next = (
                self.slots.free(assignment.depth) > 0
                and self.lease.is_current
                and self._may_claim(assignment.depth)
            )
            claimant = self.lease.claimant
            entry = attempt.spool_entry(outcome)
            next_assignment = await self.reporter.report(entry, claimant if claims_next else None)
            return next_assignment, claimant
        finally:
            del self._attempts[key]

    async def _confirm_lease(self, claimant: Claimant) -> None:
        """Raise `Superseded` unless the attempt's lease still holds.

        Only the lease can say so, since an orchestrator's answer may be stale by the time it is
        read.
        """
        await self.lease.ensure_current()
        if claimant is not self.lease.claimant:
            raise Superseded

    async def _is_wanted(self, attempt: _ClaimedAttempt) -> bool:
        """Return whether the attempt may go on. If its lease has ended, ask the orchestrator."""
        if attempt.claimant is self.lease.claimant:
            return True
        query = ConfirmAttempt(**_attempt_fields(attempt.execution.assignment))
        return (await self.orchestrator.ask(query, attempt.workspace)).wanted


def _attempt_key(workspace: str, ref: AttemptRef) -> tuple[str, str, str, int]:
    return workspace, ref.run_id, ref.step, ref.attempt


def _attempt_fields(ref: AttemptRef) -> dict[str, Any]:
    return {"run_id": ref.run_id, "step": ref.step, "attempt": ref.attempt}
