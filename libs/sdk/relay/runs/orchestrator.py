"""Running flows from Python."""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Unpack

from relay.arguments import StrPath, absolute_path
from relay.events.envelope import DEFAULT_SOURCE, build_cloud_event
from relay.runs import narration
from relay.runs.backend import Backend
from relay.runs.client import open_run_client
from relay.runs.forks import prepare_fork
from relay.runs.loader import IMPORTED_FOR_A_RUN
from relay.runs.preparation import (
    ForkOptions,
    StartOptions,
    answers_as_json,
    prepare_run,
    resume_warnings,
)
from relay.stack import is_remote
from relay_flows.definition import Flow
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.errors import FlowDefinitionError
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.events.views import PublishReceipt
from relay_proto.runs.views import RunResult, StartAnswer

LOGGER = logging.getLogger("relay")


class Orchestrator:
    """It holds no connection between calls, so there is nothing to close."""

    def __init__(
        self,
        *,
        providers: ProviderRegistry | None = None,
        run_dir: StrPath | None = None,
        logger: logging.Logger | None = None,
        workspace: str | None = None,
    ) -> None:
        self._logger, self._narrates = logger or LOGGER, logger is not None
        self._workspace = workspace
        self._providers = providers or ProviderRegistry()
        self._local: Backend | None = None
        if providers is not None or run_dir is not None:
            from relay.runs.local.backend import LocalBackend  # Most callers need no executor.

            folder = absolute_path(run_dir or tempfile.mkdtemp(prefix="relay-runs-"))
            self._local = LocalBackend(folder, self._providers)

    async def run(
        self, flow: Flow | StrPath, input: object = None, **options: Unpack[StartOptions]
    ) -> RunResult:
        """Run a flow until it ends or pauses. Once the run exists, a failure is a result."""
        async with self._open() as client:
            started = await self._start(client, flow, input, options, wait=not self._narrates)
            if started.result:
                return await client.with_artifacts_if_writable(started.result, self._logger)
            return await self._result(client, started.run_id)

    async def start(
        self, flow: Flow | StrPath, input: object = None, **options: Unpack[StartOptions]
    ) -> "RunHandle":
        """Returns once the run is stored. On the services, it then outlives this process."""
        async with self._open() as client:
            return RunHandle(self, (await self._start(client, flow, input, options)).run_id)

    async def resume(
        self,
        run_id: str,
        *,
        max_budget_usd: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> RunResult:
        """Follow a live run. A failed or cancelled one restarts from its checkpoints."""
        async with self._open() as client:
            before = await client.get(run_id)
            self._warn(*resume_warnings(before, env, max_budget_usd))
            await client.resume(before.run_id, env, max_budget_usd)
            return await self._result(client, before.run_id, before.version)

    async def fork(
        self,
        parent_id: str,
        /,
        from_step: str,
        *,
        flow: Flow | StrPath | None = None,
        input: object = None,
        **options: Unpack[ForkOptions],
    ) -> RunResult:
        """A new run, of the edited `flow` if given, that runs `from_step` again.

        The fields of `input` are laid over the parent's. A step also runs again if what it does or
        reads has changed, or if it follows one that runs again. The result's `reruns` says why.
        """
        async with self._open() as client:
            fork = await prepare_fork(
                client, parent_id, from_step, flow, input, options, self._providers, self._is_remote
            )
            started = await client.fork(fork, options.get("run_id"), options.get("env"))
            self._warn(*fork.warnings, *started.warnings)
            return await self._result(client, started.run_id)

    async def answer(
        self, run_id: str, answers: Mapping[str, Any], *, step: str | None = None
    ) -> RunResult:
        """Answer an `ask`, and follow the run. `step` is needed only if several are open."""
        async with self._open() as client:
            before = await client.get(run_id)
            await client.answer(before.run_id, step, answers_as_json(answers))
            return await self._result(client, before.run_id, before.version)

    async def emit(
        self,
        event_type: str,
        data: object = None,
        *,
        id: str | None = None,
        source: str = DEFAULT_SOURCE,
        subject: str | None = None,
    ) -> PublishReceipt:
        """Publish an event. The same `id` from the same `source` is stored once."""
        event = build_cloud_event(event_type, data, id, source, subject)
        async with self._open() as client:
            return await client.emit(event)

    async def cancel(self, run_id: str) -> RunResult:
        """Returns once the run's processes have ended."""
        async with self._open() as client:
            before = await client.get(run_id)
            return await self._result(client, await client.cancel(before.run_id), before.version)

    async def result(self, run_id: str) -> RunResult:
        """Wait until the run has ended or paused."""
        async with self._open() as client:
            return await self._result(client, run_id)

    async def get(self, run_id: str, *, at: int | None = None) -> RunResult:
        """The run as it is now, or as it was after `at` events."""
        async with self._open() as client:
            if at is not None:
                return await client.get(run_id, at=at)
            return await client.with_artifacts_if_writable(await client.get(run_id), self._logger)

    async def events(
        self, run_id: str, *, after: int = 0, follow: bool = True
    ) -> AsyncIterator[CloudEvent]:
        """The run's events after version `after`: until it ends, or only those so far."""
        async with self._open() as client:
            async for event in client.events(run_id, after, follow):
                yield event

    @property
    def _is_remote(self) -> bool:
        return is_remote() and not self._local

    def _open(self) -> AbstractAsyncContextManager[Backend]:
        if IMPORTED_FOR_A_RUN in os.environ:  # Each run would start the next.
            raise FlowDefinitionError(
                "The flow's file uses an orchestrator while it is imported for its validators. "
                'Put that under `if __name__ == "__main__":`.'
            )
        return (
            nullcontext(self._local)
            if self._local
            else open_run_client(self._workspace, self._logger)
        )

    async def _start(
        self,
        client: Backend,
        flow: Flow | StrPath,
        input: object,
        options: StartOptions,
        wait: bool = False,
    ) -> StartAnswer:
        prepared = await asyncio.to_thread(
            prepare_run, flow, input, options, self._providers, self._is_remote
        )
        answer = await client.start(prepared, options.get("run_id"), options.get("env"), wait)
        self._warn(*prepared.warnings, *answer.warnings)
        return answer

    def _warn(self, *warnings: object) -> None:
        for warning in warnings:
            self._logger.warning("%s", warning)

    async def _result(self, client: Backend, run_id: str, told_after: int = 0) -> RunResult:
        if self._narrates:
            await self._narrate(client, run_id, told_after)
        ended = await client.get(run_id, wait=True)
        return await client.with_artifacts_if_writable(ended, self._logger)

    async def _narrate(self, client: Backend, run_id: str, after: int) -> None:
        run = await client.get(run_id)
        for sentence in (*narration.describe_reruns(run), *narration.describe_billing(run)):
            self._logger.info(f"{run_id}: {sentence}")
        async for event in client.events(run_id, after, until="pause"):
            if line := narration.describe_event(event.event()):
                self._logger.info(f"{run_id}: {line.step or 'the run'} {line.text}")


@dataclass(frozen=True)
class RunHandle:
    orchestrator: Orchestrator
    run_id: str

    async def result(self) -> RunResult:
        return await self.orchestrator.result(self.run_id)

    async def get(self) -> RunResult:
        return await self.orchestrator.get(self.run_id)

    async def answer(self, answers: Mapping[str, Any], *, step: str | None = None) -> RunResult:
        return await self.orchestrator.answer(self.run_id, answers, step=step)

    async def cancel(self) -> RunResult:
        return await self.orchestrator.cancel(self.run_id)

    def events(self, *, after: int = 0, follow: bool = True) -> AsyncIterator[CloudEvent]:
        return self.orchestrator.events(self.run_id, after=after, follow=follow)


def create_orchestrator(
    *,
    providers: ProviderRegistry | None = None,
    run_dir: StrPath | None = None,
    logger: logging.Logger | None = None,
    workspace: str | None = None,
) -> Orchestrator:
    """Runs flows on the stack at `RELAY_URL`, or else on the local one, which it starts.

    With `providers` or `run_dir`, they run in this process instead, and need no server.
    A `logger` gets a line for each step that starts, fails or ends.
    """
    return Orchestrator(providers=providers, run_dir=run_dir, logger=logger, workspace=workspace)
