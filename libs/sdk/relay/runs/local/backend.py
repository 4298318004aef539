"""The `Backend` for the runs in a `run_dir`, which the caller's own process executes.

Starting, resuming and forking are those of the services, in `relay_platform.runs.lifecycle`. This
module adds a `Driver` task for each live run, so a run goes on only while the caller's event loop
does.
"""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from typing import Any

from relay.runs.backend import Env, caller_depth
from relay.runs.local.driver import POLL_SECONDS, Driver
from relay.runs.local.folder import WORKSPACE, RunFolder
from relay.runs.local.inbox import settle_waits, store_event
from relay.runs.local.store import ExplicitValues, LocalRunStore, writing_in
from relay.runs.preparation import PreparedFork, PreparedRun
from relay_harness.providers.registry import ProviderRegistry
from relay_host.files import write_atomically
from relay_platform.runs import lifecycle
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.decider import Wake
from relay_proto.events.cloudevents import CloudEvent, encode_cloud_event
from relay_proto.events.views import PublishReceipt
from relay_proto.runs.commands import AnswerStep, CancelRun, GetRun, PlanFork
from relay_proto.runs.requests import WaitUntil
from relay_proto.runs.views import RunDetails, RunResult, StartAnswer
from relay_proto.traces import traceparent_or_new

PAUSED_POLL_SECONDS = 0.5
"""How often a follower looks at a paused run, which another process may answer."""


class LocalBackend:
    """The runs in a `run_dir`. `Backend` describes the methods."""

    def __init__(self, run_dir: Path, providers: ProviderRegistry) -> None:
        self._run_dir = run_dir
        self._providers = providers
        self._explicit_values = ExplicitValues(run_dir)
        self._drivers: dict[str, asyncio.Task[None]] = {}

    async def start(
        self, run: PreparedRun, run_id: str | None, env: Env, wait: bool = False
    ) -> StartAnswer:
        store = self._store_for_new_run(run_id)
        store.definition = run.flow.definition
        answer = await lifecycle.start_run(
            store,
            _request(env),
            run_id,
            flow=run.flow.content,
            bundle=run.flow.bundle,
            input=_json_content(run.input),
            input_validated=True,
            options=run.options,
        )
        self._drive(answer.run_id)
        return answer

    async def fork(self, fork: PreparedFork, run_id: str | None, env: Env) -> StartAnswer:
        parent = self._folder(fork.parent)
        store = self._store_for_new_run(run_id)
        store.definition = fork.flow.definition if fork.flow else parent.validators.flow
        query = PlanFork(
            run_id=parent.run_id,
            step=fork.step,
            flow=fork.flow.content if fork.flow else None,
            bundle=fork.flow.bundle if fork.flow else None,
            input=None if fork.input is None else _json_content(fork.input),
            input_validated=fork.flow is not None,
            provider=fork.provider,
            max_budget_usd=fork.max_budget_usd,
        )
        answer = await lifecycle.fork_run(store, _request(env), query, run_id)
        self._drive(answer.run_id)
        return answer

    async def resume(self, run_id: str, env: Env, max_budget_usd: float | None) -> str:
        store = LocalRunStore(self._run_dir, self._explicit_values)
        store.folder(run_id).existing()
        return (await lifecycle.resume_run(store, _request(env), run_id, max_budget_usd)).run_id

    async def cancel(self, run_id: str) -> str:
        return (await self._folder(run_id).send(CancelRun(run_id=run_id))).run_id

    async def answer(self, run_id: str, step: str | None, answers: Mapping[str, Any]) -> None:
        folder = self._folder(run_id)
        await folder.send(AnswerStep(run_id=run_id, step=step, answers=_json_content(answers)))

    async def emit(self, event: dict[str, Any]) -> PublishReceipt:
        with writing_in(self._run_dir):
            return store_event(self._run_dir, event)

    async def get(self, run_id: str, wait: bool = False, at: int | None = None) -> RunResult:
        folder = self._folder(run_id)
        if wait:
            await self._drive_to_rest(folder)
        run = await folder.ask(GetRun(run_id=run_id, at=at))
        handoffs = {
            name: jsontext.DECODER.decode((await folder.blobs.read(WORKSPACE, content)).decode())
            for name, content in run.handoffs.items()
        }
        artifacts = {
            name: str(folder.blobs.folder / str(content.blob))
            for name, content in run.artifacts.items()
        }
        return RunResult(**vars(run.facts), handoffs=handoffs, artifacts=artifacts)

    async def read(self, run: RunDetails, content: Content) -> bytes:
        return await self._folder(run.run_id).blobs.read(WORKSPACE, content)

    async def with_artifacts_if_writable(self, run: RunResult, logger: logging.Logger) -> RunResult:
        run_folder = self._run_dir / run.run_id
        artifacts = {}
        try:
            for name, blob in run.artifacts.items():
                path = run_folder / "artifacts" / name
                await asyncio.to_thread(write_atomically, path, Path(blob).read_bytes(), run_folder)
                artifacts[name] = str(path)
        except OSError as error:
            logger.warning("Cannot write an artifact: %s. Its blob's path is given instead.", error)
            return run
        return run.model_copy(update={"artifacts": artifacts})

    async def events(
        self, run_id: str, after: int = 0, follow: bool = True, until: WaitUntil = "end"
    ) -> AsyncGenerator[CloudEvent, None]:
        folder = self._folder(run_id)
        while True:
            # The status is read before the events, so that a run's last events are not missed.
            status = await folder.read_state(lambda run: run.status)
            while page := await folder.log.read_stream(folder.stream.key, after):
                after = page[-1].version
                for recorded in page:
                    yield CloudEvent.model_validate_json(encode_cloud_event(recorded))
            if follow and status == "running":
                await self._drive_briefly(run_id)
            elif follow and status == "paused" and until == "end":
                self._drive(run_id)  # A question's timeout may have passed.
                await asyncio.sleep(PAUSED_POLL_SECONDS)
            else:
                return

    def _folder(self, run_id: str) -> RunFolder:
        return RunFolder(self._run_dir, run_id).existing()

    def _store_for_new_run(self, run_id: str | None) -> LocalRunStore:
        store = LocalRunStore(self._run_dir, self._explicit_values)
        if run_id:
            store.folder(run_id)  # This refuses a malformed id before anything else is done.
        return store

    async def _drive_to_rest(self, folder: RunFolder) -> None:
        """Return once the run has ended or paused, and this process's driver has stopped."""
        await settle_waits(folder)
        if await folder.read_state(lambda run: bool(run.deadlines)):
            await folder.send(Wake())  # A question's timeout may have passed during a pause.
        while await folder.read_state(lambda run: run.status) == "running":
            await self._drive_briefly(folder.run_id)
        driver = self._drivers.pop(folder.run_id, None)
        if driver and not driver.done():
            await asyncio.shield(driver)

    async def _drive_briefly(self, run_id: str) -> None:
        done, _ = await asyncio.wait([self._drive(run_id)], timeout=POLL_SECONDS)
        # A driver that ends at once has found another process at work. The sleep avoids a spin.
        await asyncio.sleep(POLL_SECONDS / 5 if done else 0)

    def _drive(self, run_id: str) -> asyncio.Task[None]:
        """Return the run's driver task, and start one if need be. Raise the last one's error."""
        task = self._drivers.get(run_id)
        if task and task.done():
            del self._drivers[run_id]
            if not task.cancelled():
                with writing_in(self._run_dir):
                    task.result()
        if run_id not in self._drivers:
            env = {**os.environ, **self._explicit_values.read(run_id)}
            driver = Driver(self._folder(run_id), self._providers, env)
            self._drivers[run_id] = asyncio.create_task(driver.drive())
        return self._drivers[run_id]


def _request(env: Env) -> lifecycle.RunRequest:
    return lifecycle.RunRequest(
        env_source="caller",
        caller_env=os.environ,
        explicit_env=env or {},
        depth=caller_depth(),
        traceparent=traceparent_or_new(os.environ.get("TRACEPARENT")),
    )


def _json_content(value: object) -> Content:
    return Content.of(jsontext.dump(value).encode())
