"""Running flows from Python."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Unpack

from relay import narration
from relay.client import Client, open_client
from relay.loading import StrPath
from relay.preparing import StartOptions, prepare
from relay_flows.define import Flow
from relay_harness.providers.registry import ProviderRegistry
from relay_proto.cloudevents import CloudEvent
from relay_proto.runs.requests import StartAnswer
from relay_proto.runs.views import RunResult

LOGGER = logging.getLogger("relay")


class Orchestrator:
    """It holds no connection between calls, so there is nothing to close."""

    def __init__(self, logger: logging.Logger | None = None, workspace: str | None = None) -> None:
        self._logger, self._narrates = logger or LOGGER, logger is not None
        self._workspace = workspace
        self._providers = ProviderRegistry()

    async def run(
        self, flow: Flow | StrPath, input: object = None, **options: Unpack[StartOptions]
    ) -> RunResult:
        """Run a flow to its end. Once the run exists, a failure is a result, not an exception."""
        async with self._open() as client:
            started = await self._start(client, flow, input, options, wait=not self._narrates)
            if started.result:
                return await client.with_artifacts_if_writable(started.result, self._logger)
            return await self._result(client, started.run_id)

    async def start(
        self, flow: Flow | StrPath, input: object = None, **options: Unpack[StartOptions]
    ) -> "RunHandle":
        """Returns once the run is stored. It then goes on, whatever becomes of this process."""
        async with self._open() as client:
            return RunHandle(self, (await self._start(client, flow, input, options)).run_id)

    async def resume(
        self,
        run_id: str,
        *,
        max_budget_usd: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> RunResult:
        """Follow a live run to its end. A failed or cancelled one restarts from its checkpoints."""
        async with self._open() as client:
            before = await client.get(run_id)
            await client.resume(before.run_id, env, max_budget_usd)
            return await self._result(client, before.run_id, before.version)

    async def cancel(self, run_id: str) -> RunResult:
        """Returns once the run's processes have ended."""
        async with self._open() as client:
            before = await client.get(run_id)
            return await self._result(client, await client.cancel(before.run_id), before.version)

    async def result(self, run_id: str) -> RunResult:
        """Wait until the run has stopped running."""
        async with self._open() as client:
            return await self._result(client, run_id)

    async def get(self, run_id: str) -> RunResult:
        """The run as it is now."""
        async with self._open() as client:
            return await client.with_artifacts_if_writable(await client.get(run_id), self._logger)

    async def events(
        self, run_id: str, *, after: int = 0, follow: bool = True
    ) -> AsyncIterator[CloudEvent]:
        """The run's events after version `after`: until it ends, or only those so far."""
        async with self._open() as client:
            async for event in client.events(run_id, after, follow):
                yield event

    def _open(self) -> AbstractAsyncContextManager[Client]:
        return open_client(self._workspace, self._logger)

    async def _start(
        self,
        client: Client,
        flow: Flow | StrPath,
        input: object,
        options: StartOptions,
        wait: bool = False,
    ) -> StartAnswer:
        prepared = await asyncio.to_thread(prepare, flow, input, options, self._providers)
        answer = await client.start(prepared, options.get("run_id"), options.get("env"), wait)
        for warning in (*prepared.warnings, *answer.warnings):
            self._logger.warning(f"{warning}")
        return answer

    async def _result(self, client: Client, run_id: str, told_after: int = 0) -> RunResult:
        if self._narrates:
            await self._narrate(client, run_id, told_after)
        ended = await client.get(run_id, wait=True)
        return await client.with_artifacts_if_writable(ended, self._logger)

    async def _narrate(self, client: Client, run_id: str, after: int) -> None:
        for sentence in narration.billing(await client.get(run_id)):
            self._logger.info(f"{run_id}: {sentence}")
        async for event in client.events(run_id, after):
            if line := narration.narrate(event.event()):
                self._logger.info(f"{run_id}: {line.step or 'the run'} {line.text}")


@dataclass(frozen=True)
class RunHandle:
    orchestrator: Orchestrator
    run_id: str

    async def result(self) -> RunResult:
        return await self.orchestrator.result(self.run_id)

    async def get(self) -> RunResult:
        return await self.orchestrator.get(self.run_id)

    async def cancel(self) -> RunResult:
        return await self.orchestrator.cancel(self.run_id)

    def events(self, *, after: int = 0, follow: bool = True) -> AsyncIterator[CloudEvent]:
        return self.orchestrator.events(self.run_id, after=after, follow=follow)


def create_orchestrator(
    *, logger: logging.Logger | None = None, workspace: str | None = None
) -> Orchestrator:
    """Runs flows on the stack at `RELAY_URL`, or else on the local one, which it starts.

    A `logger` gets a line for each step that starts, fails or ends.
    """
    return Orchestrator(logger, workspace)
