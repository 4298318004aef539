"""Does for one run what the orchestrator's timer and a spawner do on the services."""

import asyncio
import fcntl
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

from relay.runs.local.folder import DECIDER, WORKSPACE, RunFolder
from relay.runs.local.inbox import attend_to_waits
from relay.settings import read_cost_settings
from relay_domain.runs.decide import budgets
from relay_domain.runs.state import Run
from relay_harness.providers.registry import ProviderRegistry
from relay_harness.steps.attempts.execution import AttemptExecution
from relay_harness.steps.attempts.run_context import RunContext, RunFolders
from relay_harness.steps.attempts.spend import Accounting
from relay_host.processes.guardian import Guardian
from relay_host.processes.open_files import raise_open_file_limit
from relay_platform.tasks import wait_for_signal
from relay_proto.content import Content
from relay_proto.decider import Wake
from relay_proto.runs.commands import (
    ClaimAttempt,
    ListHandoffs,
    LoseAttempts,
    ReportAttempt,
    ReportProgress,
)
from relay_proto.runs.values import Assignment, Claimant
from relay_proto.streams import new_id

POLL_SECONDS = 0.05
"""A cancel or an answer comes through the log's file."""


@dataclass(frozen=True)
class _Source:
    folder: RunFolder
    env: Mapping[str, str]

    async def read(self, content: Content) -> bytes:
        return await self.folder.blobs.read(WORKSPACE, content)

    async def handoffs(self, step: str, after: int) -> Sequence[tuple[str, Content]]:
        query = ListHandoffs(run_id=self.folder.run_id, step=step, after=after)
        return (await self.folder.ask(query)).written

    async def caller_environment(self) -> Mapping[str, str]:
        return self.env


class _Needs(NamedTuple):
    wake: bool
    rest: bool
    claims: list[ClaimAttempt]
    cancelling: bool
    over_budget: list[str]
    """The steps that must spend no more."""


class Driver:
    def __init__(
        self, folder: RunFolder, providers: ProviderRegistry, env: Mapping[str, str]
    ) -> None:
        self._folder, self._providers, self._source = folder, providers, _Source(folder, env)
        self._holder = f"process.{new_id()}"
        self._executions: set[AttemptExecution] = set()
        self._reported = asyncio.Event()
        self._bench: RunContext | None = None

    async def drive(self) -> None:
        """Until the run ends or pauses. If another process drives it, this does nothing."""
        raise_open_file_limit()
        with (self._folder.path / "driver.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            owner = sha256(os.fsencode(self._folder.path)).hexdigest()[:24]
            try:
                async with Guardian(owner) as guardian, asyncio.TaskGroup() as attempts:
                    await self._lose_earlier_attempts()
                    await self._serve(guardian, attempts)
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _lose_earlier_attempts(self) -> None:
        """Whoever ran them has let go of the lock, and the guardian has ended what they left."""
        if holders := await self._folder.look(lambda run: frozenset(run.running.values())):
            await self._folder.send(LoseAttempts(run_id=self._folder.run_id, holders=holders))

    async def _serve(self, guardian: Guardian, attempts: asyncio.TaskGroup) -> None:
        while not (needs := await self._look()).rest:
            for execution in self._executions:
                if needs.cancelling:
                    execution.stop("cancelled")
                elif execution.assignment.step in needs.over_budget:
                    execution.stop_spending()
            for claim in needs.claims:
                if assignment := (await self._folder.send(claim)).assignment:
                    attempts.create_task(self._attempt(assignment, guardian))
            if needs.wake:
                await self._folder.send(Wake())
            elif not needs.claims:
                await wait_for_signal(self._reported, POLL_SECONDS)

    async def _look(self) -> _Needs:
        await attend_to_waits(self._folder)
        return await self._folder.look(self._needs)

    def _needs(self, run: Run) -> _Needs:
        """This process serves every pool."""
        claims = [
            ClaimAttempt(
                run_id=self._folder.run_id,
                step=id,
                attempt=len(run.steps[id].attempts) + 1,
                claimant=Claimant(node="process", holder=self._holder, pool=pool),
            )
            for id, pool in run.queued.items()
            if not run.stop
        ]
        attention = DECIDER.schedule(run, now := datetime.now(UTC))
        wake = attention.wake_at is not None and attention.wake_at <= now
        rest = attention.resting and not wake
        return _Needs(wake, rest, claims, run.cancelling, budgets.steps_to_stop(run))

    async def _attempt(self, assignment: Assignment, guardian: Guardian) -> None:
        accounting = Accounting(read_cost_settings, self._report_progress)
        execution = AttemptExecution(
            assignment,
            guardian,
            self._providers,
            accounting,
            validate_in_process=self._folder.validators.run,
        )
        self._executions.add(execution)
        outcome = await execution.run(lambda: self._open_bench(assignment))
        self._executions.remove(execution)
        attempt = assignment.model_dump(include={"run_id", "step", "attempt"})
        await self._folder.send(ReportAttempt(**attempt, outcome=outcome))
        self._reported.set()

    async def _report_progress(self, progress: ReportProgress) -> None:
        # The attempt's end cancels this call, which must not cut a write to the log short.
        await asyncio.shield(self._folder.send(progress))
        self._reported.set()

    async def _open_bench(self, assignment: Assignment) -> RunContext:
        if not self._bench:
            work = self._folder.path / "work"
            home = self._folder.path.with_name(assignment.lineage) / "work"
            places = RunFolders(work, home / "cwd", work / "bundles", home / "worktrees")
            self._bench = await RunContext.open(assignment, self._source, places)
        return self._bench
