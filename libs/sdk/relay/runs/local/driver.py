"""Executes one run in the caller's process.

The driver does for this run what the orchestrator's timer and a spawner do on the services: it
wakes the run when it is due, claims each queued attempt, runs it and reports the outcome.
"""

import asyncio
import fcntl
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

from relay.runs.local.folder import DECIDER, WORKSPACE, RunFolder
from relay.runs.local.inbox import settle_waits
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
"""How often the log's file is read, since a cancel or an answer may come from another process."""


@dataclass(frozen=True)
class _FolderSource:
    """Where the executors get a run's blobs, handoffs and environment."""

    folder: RunFolder
    env: Mapping[str, str]

    async def read(self, content: Content) -> bytes:
        return await self.folder.blobs.read(WORKSPACE, content)

    async def handoffs(self, step: str, after: int) -> Sequence[tuple[str, Content]]:
        query = ListHandoffs(run_id=self.folder.run_id, step=step, after=after)
        return (await self.folder.ask(query)).written

    async def caller_environment(self) -> Mapping[str, str]:
        return self.env


class _DueWork(NamedTuple):
    """What the run's state asks of the driver at one moment."""

    must_wake: bool
    is_at_rest: bool
    """The run has ended or paused, and is not due to be woken."""
    claims: list[ClaimAttempt]
    cancelling: bool
    over_budget: list[str]
    """The steps that must spend no more."""


class Driver:
    """Drives one run. A file lock lets only one process at a time do so."""

    def __init__(
        self, folder: RunFolder, providers: ProviderRegistry, env: Mapping[str, str]
    ) -> None:
        self._folder = folder
        self._providers = providers
        self._source = _FolderSource(folder, env)
        self._holder = f"process.{new_id()}"
        self._executions: set[AttemptExecution] = set()
        self._reported = asyncio.Event()
        self._context: RunContext | None = None

    async def drive(self) -> None:
        """Drive the run until it ends or pauses. Do nothing if another process drives it."""
        raise_open_file_limit()
        with (self._folder.path / "driver.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            # The guardian ends the run's child processes if this process dies. Every driver of a
            # run uses the same id, so a new guardian also ends an earlier driver's children.
            guardian_owner = sha256(os.fsencode(self._folder.path)).hexdigest()[:24]
            try:
                async with Guardian(guardian_owner) as guardian, asyncio.TaskGroup() as attempts:
                    await self._lose_earlier_attempts()
                    await self._serve(guardian, attempts)
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _lose_earlier_attempts(self) -> None:
        """Record as lost the attempts that an earlier driver left running.

        That driver has released the lock, and the guardian has ended that driver's child processes.
        """
        holders = await self._folder.read_state(lambda run: frozenset(run.running.values()))
        if holders:
            await self._folder.send(LoseAttempts(run_id=self._folder.run_id, holders=holders))

    async def _serve(self, guardian: Guardian, attempts: asyncio.TaskGroup) -> None:
        """Do whatever the run's state says is due, until the run ends or pauses."""
        while True:
            await settle_waits(self._folder)
            due = await self._folder.read_state(self._due_work)
            if due.is_at_rest:
                return
            for execution in self._executions:
                if due.cancelling:
                    execution.stop("cancelled")
                elif execution.assignment.step in due.over_budget:
                    execution.stop_spending()
            for claim in due.claims:
                claimed = await self._folder.send(claim)
                if claimed.assignment:
                    attempts.create_task(self._run_attempt(claimed.assignment, guardian))
            if due.must_wake:
                await self._folder.send(Wake())
            elif not due.claims:
                await wait_for_signal(self._reported, POLL_SECONDS)

    def _due_work(self, run: Run) -> _DueWork:
        """Read what is due from the run's state. This process serves every pool."""
        claims = [
            ClaimAttempt(
                run_id=self._folder.run_id,
                step=step_id,
                attempt=len(run.steps[step_id].attempts) + 1,
                claimant=Claimant(node="process", holder=self._holder, pool=pool),
            )
            for step_id, pool in run.queued.items()
            if not run.stop
        ]
        now = datetime.now(UTC)
        schedule = DECIDER.schedule(run, now)
        must_wake = schedule.wake_at is not None and schedule.wake_at <= now
        is_at_rest = schedule.resting and not must_wake
        return _DueWork(must_wake, is_at_rest, claims, run.cancelling, budgets.steps_to_stop(run))

    async def _run_attempt(self, assignment: Assignment, guardian: Guardian) -> None:
        accounting = Accounting(read_cost_settings, self._report_progress)
        execution = AttemptExecution(
            assignment,
            guardian,
            self._providers,
            accounting,
            validate_in_process=self._folder.validators.run,
        )
        self._executions.add(execution)
        outcome = await execution.run(lambda: self._open_context(assignment))
        self._executions.remove(execution)
        attempt = assignment.model_dump(include={"run_id", "step", "attempt"})
        await self._folder.send(ReportAttempt(**attempt, outcome=outcome))
        self._reported.set()

    async def _report_progress(self, progress: ReportProgress) -> None:
        # The attempt's end cancels this call, which must not cut a write to the log short.
        await asyncio.shield(self._folder.send(progress))
        self._reported.set()

    async def _open_context(self, assignment: Assignment) -> RunContext:
        """Return the context that all of the run's attempts share, and open it on first use."""
        if not self._context:
            work = self._folder.path / "work"
            # `lineage` is the id of this run or, for a fork, of its first ancestor. A fork thus
            # continues in that ancestor's working directory and worktrees.
            shared = self._folder.path.with_name(assignment.lineage) / "work"
            places = RunFolders(work, shared / "cwd", work / "bundles", shared / "worktrees")
            self._context = await RunContext.open(assignment, self._source, places)
        return self._context
