"""Claiming attempts, running them, and stopping those that are no longer wanted."""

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


@dataclass
class _ClaimedAttempt:
    """An attempt, from its claim until its report is acknowledged."""

    workspace: str
    claimant: Claimant
    execution: AttemptExecution
    running: bool = True
    spooled: AttemptOutcome | None = None

    def entry(self, outcome: AttemptOutcome) -> SpoolEntry:
        assignment = self.execution.assignment
        return SpoolEntry(
            **_attempt_fields(assignment),
            workspace=self.workspace,
            traceparent=assignment.traceparent,
            outcome=outcome,
        )


@dataclass
class Worker:
    slots: Slots
    lease: SpawnerLease
    orchestrator: OrchestratorClient
    reporter: OutcomeReporter
    spool: Spool
    benches: RunContextCache
    guardian: Guardian
    agent_steps: AgentStepRunner

    def __post_init__(self) -> None:
        self._providers = ProviderRegistry()
        self._held: dict[tuple[str, str, str, int], _ClaimedAttempt] = {}
        self._chains: set[asyncio.Task[None]] = set()
        self._tasks = BackgroundTasks()
        self._postponements = OfferBackoff()
        self._slot_freed = asyncio.Event()
        self._draining = self._drained = self._closing = False

    async def pull(self, queue: WorkQueue) -> None:
        """Pull as many offers of top-level runs as there are free slots for."""
        while not self.slots.free(depth=0) or self._draining:
            self._slot_freed.clear()
            await self._slot_freed.wait()
        await queue.pull(min(self.slots.free(depth=0), MAX_PULL))

    async def pull_nested(self, queue: WorkQueue) -> None:
        """Pull offers of runs that steps started. Any may be of a depth that has free slots."""
        if self._drained or self._closing:
            await asyncio.Future()
        await queue.pull(MAX_PULL)

    def take(self, message: Msg) -> None:
        try:
            offer = AttemptOffer.model_validate_json(message.data)
        except ValidationError:
            self._tasks.start(message.term())
            return
        slot = Slot(offer.depth, offer.workspace, offer.run_id)
        if not self.slots.take(slot):
            self._tasks.start(self._postpone(message))
            return
        chain = self._tasks.start(self._work(message, offer))
        self._chains.add(chain)
        chain.add_done_callback(partial(self._release, slot))

    async def stop(self, origin: Origin, command: StopAttempt) -> EncodedAnswer:
        held = self._held.get(_attempt_key(origin.workspace, command))
        if held and command.over_budget:
            held.execution.stop_spending()
        elif held:
            held.execution.stop("cancelled")
        return EncodedAnswer.of(Done())

    async def output(self, origin: Origin, query: ReadOutput) -> EncodedAnswer:
        if not (held := self._held.get(_attempt_key(origin.workspace, query))):
            raise Unavailable("The attempt has only just started, or ended.")
        transcript = held.execution.transcript
        data = transcript.since(query.offset)
        return EncodedAnswer.of(OutputChunk(data=data, next_offset=transcript.written))

    async def spool_progress(self) -> None:
        """So that an attempt which dies with this process still has its cost and its last lines."""
        for held in self._held.values():
            if held.running and (outcome := held.execution.outcome_if_lost()) != held.spooled:
                held.spooled = outcome
                self.spool.put(held.entry(outcome))

    async def drop_unwanted(self) -> None:
        """An attempt whose lease has ended runs on until a replacement or a cancel rules it out."""
        for held in list(self._held.values()):
            if held.running and not await self._is_wanted(held):
                held.execution.stop("lost")

    async def drain(self, queue: WorkQueue, nested: WorkQueue) -> None:
        """Take no new work. Return when the log has the outcome of every attempt."""
        self._draining = True
        await queue.leave()
        while self._chains:
            await asyncio.wait(self._chains)
        self._drained = True
        await nested.leave()
        await self._tasks.finished()

    async def close(self, grace: float) -> bool:
        """End every attempt. True if the log then has all their outcomes."""
        self._draining = self._closing = True
        for held in self._held.values():
            held.execution.stop("lost")
        if self._chains:
            await asyncio.wait(self._chains, timeout=grace)
        return not self._chains

    def _may_claim(self, depth: int) -> bool:
        """In a drain, claim only the steps of runs that a running step may be waiting for."""
        if not self._draining:
            return True
        depths = (held.execution.assignment.depth for held in self._held.values() if held.running)
        return not self._closing and any(other < depth for other in depths)

    def _release(self, slot: Slot, chain: asyncio.Task[None]) -> None:
        self._chains.discard(chain)
        self.slots.release(slot)
        self._slot_freed.set()

    async def _postpone(self, message: Msg) -> None:
        """Give the offer back, for another spawner or for a later time."""
        age = time.time() - message.metadata.timestamp.timestamp()
        delay = self._postponements.delay(age, time.monotonic())
        with suppress(*OUTAGE_ERRORS):
            await (message.nak(delay) if delay else message.term())

    async def _work(self, message: Msg, offer: AttemptOffer) -> None:
        """Claim what was offered, and then each attempt that the last one's report brings."""
        if (offer.workspace, offer.run_id, offer.step, offer.attempt - 1) in self._held:
            # It replaces an attempt that is still going here, and that one may yet succeed.
            await message.nak(delay=1)
            return
        await self.lease.be_current()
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
            assignment, claimant = await self._attempt(offer.workspace, assignment, claimant)

    async def _claim(self, offer: AttemptOffer, claimant: Claimant) -> Assignment | None:
        claim = ClaimAttempt(**_attempt_fields(offer), claimant=claimant)
        try:
            claimed = await self.orchestrator.ask(claim, offer.workspace, offer.traceparent)
        except NotFound:
            return None
        return claimed.assignment

    async def _attempt(
        self, workspace: str, assignment: Assignment, claimant: Claimant
    ) -> tuple[Assignment | None, Claimant]:
        bind_trace(assignment.span)
        run_agent = partial(self.agent_steps.run, workspace)
        confirm = partial(self._confirm, claimant)
        report = partial(
            self.orchestrator.ask, workspace=workspace, traceparent=assignment.traceparent
        )
        accounting = Accounting(read_cost_settings, report)
        execution = AttemptExecution(
            assignment, self.guardian, self._providers, accounting, run_agent, confirm
        )
        held = self._held[_attempt_key(workspace, assignment)] = _ClaimedAttempt(
            workspace, claimant, execution
        )
        try:
            if self._closing:
                execution.stop("lost")
            outcome = await execution.run(partial(self.benches.open, workspace, assignment))
            held.running = False
            # With every slot taken, the next step queues behind those that are waiting.
            # Claimed under a lease that has lapsed, it would be lost as soon as it began.
            goes_on = (
                self.slots.free(assignment.depth) > 0
                and self.lease.is_current
                and self._may_claim(assignment.depth)
            )
            claimant = self.lease.claimant
            entry = held.entry(outcome)
            return await self.reporter.report(entry, claimant if goes_on else None), claimant
        finally:
            del self._held[_attempt_key(workspace, assignment)]

    async def _confirm(self, claimant: Claimant) -> None:
        """Only the lease can say so: an orchestrator's answer may be stale when it is read."""
        await self.lease.be_current()
        if claimant is not self.lease.claimant:
            raise Superseded

    async def _is_wanted(self, held: _ClaimedAttempt) -> bool:
        if held.claimant is self.lease.claimant:
            return True
        query = ConfirmAttempt(**_attempt_fields(held.execution.assignment))
        return (await self.orchestrator.ask(query, held.workspace)).wanted


def _attempt_key(workspace: str, ref: AttemptRef) -> tuple[str, str, str, int]:
    return workspace, ref.run_id, ref.step, ref.attempt


def _attempt_fields(ref: AttemptRef) -> dict[str, Any]:
    return {"run_id": ref.run_id, "step": ref.step, "attempt": ref.attempt}
