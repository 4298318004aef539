"""The API with which a Python program starts, steers and follows runs.

An `Orchestrator` checks each request on the caller's side, and hands it to a `Backend`: the
services, or the caller's own process. It is not the orchestrator service, which decides what each
run does next.
"""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Unpack

from relay.arguments import StrPath, absolute_path
from relay.connection import LOGGER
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


class Orchestrator:
    """Starts, steers and follows runs. Make one with `create_orchestrator`.

    No connection is held between calls, so there is nothing to close. Before a run exists, a fault
    raises a `RelayError`. After that, failure is a result, and a method that follows the run waits
    out any crash. Such a method raises `Unavailable` only if the stack is left stopped with `relay
    down`; the run goes on at the next `relay up`.
    """

    def __init__(
        self,
        *,
        providers: ProviderRegistry | None = None,
        run_dir: StrPath | None = None,
        logger: logging.Logger | None = None,
        workspace: str | None = None,
    ) -> None:
        self._logger = logger or LOGGER
        self._narrates = logger is not None
        self._workspace = workspace
        self._providers = providers or ProviderRegistry()
        self._local_backend: Backend | None = None
        if providers is not None or run_dir is not None:
            # Imported late, since it loads the executors of steps, which most callers never need.
            from relay.runs.local.backend import LocalBackend

            folder = absolute_path(run_dir or tempfile.mkdtemp(prefix="relay-runs-"))
            self._local_backend = LocalBackend(folder, self._providers)

    async def run(
        self, flow: Flow | StrPath, input: object = None, **options: Unpack[StartOptions]
    ) -> RunResult:
        """Run a flow until it ends or pauses.

        Args:
            flow: A `Flow`, or the path of a flow's folder.
            input: The flow's input, as a mapping or as an instance of its input type.
            **options: Any of the fields of `StartOptions`, such as `cwd` or `max_budget_usd`.

        Returns:
            The result, whose `status` is `succeeded`, `failed`, `cancelled` or `paused`.

        Raises:
            FlowDefinitionError: The flow has faults.
            InvalidInput: The input does not fit the flow's input type.
            NoProvider: A prompt step has no provider.
        """
        async with self._open_backend() as backend:
            started = await self._start(backend, flow, input, options, wait=not self._narrates)
            if started.result:
                return await backend.with_artifacts_if_writable(started.result, self._logger)
            return await self._result(backend, started.run_id)

    async def start(
        self, flow: Flow | StrPath, input: object = None, **options: Unpack[StartOptions]
    ) -> "RunHandle":
        """Start a run, and return a handle as soon as the run is stored.

        The arguments and the errors are those of `run`. On the services, the run outlives this
        process. A run in a `run_dir` moves only while some process drives or follows it.
        """
        async with self._open_backend() as backend:
            started = await self._start(backend, flow, input, options)
            return RunHandle(self, started.run_id)

    async def resume(
        self,
        run_id: str,
        *,
        max_budget_usd: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> RunResult:
        """Follow a run until it ends or pauses, restarting it if it failed or was cancelled.

        A restart keeps the results of the steps that succeeded. A run that is still live keeps its
        budget and its environment.

        Args:
            run_id: The run to resume.
            max_budget_usd: A new budget for the run, in US dollars.
            env: Values to lay over those that the run was given before.

        Raises:
            NotFound: There is no such run.
            InvalidRequest: A value that the run was given with `env` is lost, and must be given
                again.
        """
        async with self._open_backend() as backend:
            before = await backend.get(run_id)
            self._warn(*resume_warnings(before, env, max_budget_usd))
            await backend.resume(before.run_id, env, max_budget_usd)
            return await self._result(backend, before.run_id, before.version)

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
        """Start a new run from an earlier one, and follow it until it ends or pauses.

        The fork keeps the parent's results, but for `from_step`. A step also runs again if what it
        does or reads has changed, or if it follows a step that runs again. The result's `reruns`
        says why.

        Args:
            parent_id: The run to fork. It is left as it is.
            from_step: The step to run again.
            flow: An edited flow, or the path of its folder. By default, the parent's flow.
            input: Fields to lay over the parent's input.
            **options: Any of the fields of `ForkOptions`, such as the new `run_id`.

        Raises:
            NotFound: There is no such run.
        """
        async with self._open_backend() as backend:
            fork = await prepare_fork(
                backend,
                parent_id,
                from_step,
                flow,
                input,
                options,
                self._providers,
                self._is_remote,
            )
            started = await backend.fork(fork, options.get("run_id"), options.get("env"))
            self._warn(*fork.warnings, *started.warnings)
            return await self._result(backend, started.run_id)

    async def answer(
        self, run_id: str, answers: Mapping[str, Any], *, step: str | None = None
    ) -> RunResult:
        """Answer an `ask` step, and follow the run until it ends or pauses again.

        Args:
            run_id: The run that asks. Its result's `asks` has the open questions.
            answers: The answers by question, as in `{"approve": True}`.
            step: The step to answer. It is needed only if several are open.

        Raises:
            InvalidAnswer: The answers do not fit the questions, which stay open.
            NotAsking: The run has no such open question.
        """
        async with self._open_backend() as backend:
            before = await backend.get(run_id)
            await backend.answer(before.run_id, step, answers_as_json(answers))
            return await self._result(backend, before.run_id, before.version)

    async def emit(
        self,
        event_type: str,
        data: object = None,
        *,
        id: str | None = None,
        source: str = DEFAULT_SOURCE,
        subject: str | None = None,
    ) -> PublishReceipt:
        """Publish an event, for the `wait` steps and the triggers of the workspace.

        With no server, the runs in the `run_dir` get the event.

        Args:
            event_type: The event's type, such as `ci.finished`.
            data: Any JSON data.
            id: The event's id, by default a new one. The same `id` from the same `source` is stored
                once.
            source: Where the event comes from.
            subject: What the event is about.

        Returns:
            A receipt that counts the event as `stored`, or under `duplicates`.

        Raises:
            InvalidEvent: An attribute is malformed, or the data is not JSON.
            LimitExceeded: The event is too large.
        """
        event = build_cloud_event(event_type, data, id, source, subject)
        async with self._open_backend() as backend:
            return await backend.emit(event)

    async def cancel(self, run_id: str) -> RunResult:
        """Cancel a run, and return its result once its processes have ended."""
        async with self._open_backend() as backend:
            before = await backend.get(run_id)
            await backend.cancel(before.run_id)
            return await self._result(backend, before.run_id, before.version)

    async def result(self, run_id: str) -> RunResult:
        """Wait until a run has ended or paused, and return its result."""
        async with self._open_backend() as backend:
            return await self._result(backend, run_id)

    async def get(self, run_id: str, *, at: int | None = None) -> RunResult:
        """Return a run as it is now, without waiting.

        Args:
            run_id: The run to read.
            at: Return the run as it was after this many events. Its artifacts are then not written
                to disk.

        Raises:
            NotFound: There is no such run or version.
        """
        async with self._open_backend() as backend:
            if at is not None:
                return await backend.get(run_id, at=at)
            return await backend.with_artifacts_if_writable(await backend.get(run_id), self._logger)

    async def events(
        self, run_id: str, *, after: int = 0, follow: bool = True
    ) -> AsyncIterator[CloudEvent]:
        """Yield a run's events as CloudEvents, once and in order, across any crash.

        Args:
            run_id: The run to follow.
            after: Skip the events up to this version, which is an event's `relayversion`.
            follow: Whether to go on until the run ends. If false, only the events so far are
                yielded.
        """
        async with self._open_backend() as backend:
            async for event in backend.events(run_id, after, follow):
                yield event

    @property
    def _is_remote(self) -> bool:
        return is_remote() and not self._local_backend

    def _open_backend(self) -> AbstractAsyncContextManager[Backend]:
        # A flow's file that starts a run when it is imported would start runs without end.
        if IMPORTED_FOR_A_RUN in os.environ:
            raise FlowDefinitionError(
                "The flow's file uses an orchestrator while it is imported for its validators. "
                'Put that under `if __name__ == "__main__":`.'
            )
        if self._local_backend:
            return nullcontext(self._local_backend)
        return open_run_client(self._workspace, self._logger)

    async def _start(
        self,
        backend: Backend,
        flow: Flow | StrPath,
        input: object,
        options: StartOptions,
        wait: bool = False,
    ) -> StartAnswer:
        prepared = await asyncio.to_thread(
            prepare_run, flow, input, options, self._providers, self._is_remote
        )
        answer = await backend.start(prepared, options.get("run_id"), options.get("env"), wait)
        self._warn(*prepared.warnings, *answer.warnings)
        return answer

    def _warn(self, *warnings: object) -> None:
        for warning in warnings:
            self._logger.warning("%s", warning)

    async def _result(self, backend: Backend, run_id: str, narrate_after: int = 0) -> RunResult:
        if self._narrates:
            await self._narrate(backend, run_id, narrate_after)
        ended = await backend.get(run_id, wait=True)
        return await backend.with_artifacts_if_writable(ended, self._logger)

    async def _narrate(self, backend: Backend, run_id: str, after: int) -> None:
        run = await backend.get(run_id)
        for sentence in (*narration.describe_reruns(run), *narration.describe_billing(run)):
            self._logger.info(f"{run_id}: {sentence}")
        async for event in backend.events(run_id, after, until="pause"):
            if line := narration.describe_event(event.event()):
                self._logger.info(f"{run_id}: {line.step or 'the run'} {line.text}")


@dataclass(frozen=True)
class RunHandle:
    """A run that has been started. Each method is the `Orchestrator`'s, applied to this run."""

    orchestrator: Orchestrator
    """The orchestrator that started the run."""
    run_id: str
    """The run's id, with which any process can find the run again."""

    async def result(self) -> RunResult:
        """Wait until the run has ended or paused, and return its result."""
        return await self.orchestrator.result(self.run_id)

    async def get(self) -> RunResult:
        """Return the run as it is now, without waiting."""
        return await self.orchestrator.get(self.run_id)

    async def answer(self, answers: Mapping[str, Any], *, step: str | None = None) -> RunResult:
        """Answer an `ask`, and follow the run. `step` is needed only if several are open."""
        return await self.orchestrator.answer(self.run_id, answers, step=step)

    async def cancel(self) -> RunResult:
        """Cancel the run, and return its result once its processes have ended."""
        return await self.orchestrator.cancel(self.run_id)

    def events(self, *, after: int = 0, follow: bool = True) -> AsyncIterator[CloudEvent]:
        """Yield the run's events after version `after`, until it ends if `follow` is true."""
        return self.orchestrator.events(self.run_id, after=after, follow=follow)


def create_orchestrator(
    *,
    providers: ProviderRegistry | None = None,
    run_dir: StrPath | None = None,
    logger: logging.Logger | None = None,
    workspace: str | None = None,
) -> Orchestrator:
    """Return an `Orchestrator`, which runs flows.

    It uses the stack at `RELAY_URL`, or else the local stack, which it starts. With `providers` or
    `run_dir`, flows run in this process instead, and need no server.

    Args:
        providers: The providers for runs in this process, such as a registry with a `MockProvider`.
        run_dir: The folder that holds the runs of this process, so that a later process can resume
            them. With only `providers`, a temporary folder is used.
        logger: Gets a line for each step that starts, fails or ends.
        workspace: The workspace on the stack. By default `RELAY_WORKSPACE`, or else the token's on
            a remote stack, and the project's on the local one.
    """
    return Orchestrator(providers=providers, run_dir=run_dir, logger=logger, workspace=workspace)
