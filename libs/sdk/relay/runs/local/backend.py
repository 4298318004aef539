"""The runs in a `run_dir`. They go on for as long as the caller's event loop does."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relay.runs.backend import Env, caller_depth
from relay.runs.local import inbox
from relay.runs.local.driver import POLL_SECONDS, Driver
from relay.runs.local.environments import ExplicitValues
from relay.runs.local.folder import WORKSPACE, RunFolder
from relay.runs.preparation import PreparedFork, PreparedRun
from relay_domain.runs.fork_files import FlowSource, compare_files
from relay_harness.providers.registry import ProviderRegistry
from relay_host.files import write_atomically
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.decider import Wake
from relay_proto.errors import InvalidRequest, InvalidSettings
from relay_proto.events.cloudevents import CloudEvent, encode_cloud_event
from relay_proto.events.views import PublishReceipt
from relay_proto.runs.commands import AnswerStep, CancelRun, GetRun, PlanFork, ResumeRun, StartRun
from relay_proto.runs.requests import WaitUntil, id_taken_message
from relay_proto.runs.values import StepFileUsage, describe_missing_variables
from relay_proto.runs.views import RunDetails, RunResult, StartAnswer
from relay_proto.streams import new_id
from relay_proto.traces import traceparent_or_new


class LocalBackend:
    def __init__(self, run_dir: Path, providers: ProviderRegistry) -> None:
        self._run_dir, self._providers = run_dir, providers
        self._drivers: dict[str, asyncio.Task[None]] = {}
        self._explicit = ExplicitValues(run_dir)

    async def start(
        self, run: PreparedRun, run_id: str | None, env: Env, wait: bool = False
    ) -> StartAnswer:
        command = StartRun(
            run_id=(folder := RunFolder(self._run_dir, run_id or new_id())).run_id,
            flow=run.flow.content,
            bundle=run.flow.bundle,
            input=Content.of(jsontext.dump(run.input).encode()),
            input_validated=True,
            options=run.options,
            env_source="caller",
            env_names=tuple(sorted(env or ())),
            depth=caller_depth(),
            traceparent=traceparent_or_new(os.environ.get("TRACEPARENT")),
        )
        if not folder.has_run:
            folder.validators.use(run.flow.definition)
        return await self._begin(folder, command, env)

    async def fork(self, fork: PreparedFork, run_id: str | None, env: Env) -> StartAnswer:
        parent, folder = self._folder(fork.parent), RunFolder(self._run_dir, run_id or new_id())
        query = PlanFork(
            run_id=parent.run_id,
            step=fork.step,
            flow=fork.flow.content if fork.flow else None,
            bundle=fork.flow.bundle if fork.flow else None,
            input=None if fork.input is None else Content.of(jsontext.dump(fork.input).encode()),
            input_validated=fork.flow is not None,
            provider=fork.provider,
            max_budget_usd=fork.max_budget_usd,
        )
        if query.flow or query.input:
            query = query.model_copy(update={"files": await _compare_files(parent, query)})
        traceparent = traceparent_or_new(os.environ.get("TRACEPARENT"))
        plan, env = await parent.ask(query), await self._env_after(parent, env)
        command = query.start(
            plan, folder.run_id, "caller", traceparent, caller_depth(), tuple(sorted(env))
        )
        if not folder.has_run:
            folder.validators.use(fork.flow.definition if fork.flow else parent.validators.flow)
        return await self._begin(folder, command, env, blobs_from=parent)

    async def resume(self, run_id: str, env: Env, max_budget_usd: float | None) -> str:
        folder = self._folder(run_id)
        values = await self._env_after(folder, env)
        if not await folder.look(lambda run: run.ended):
            values |= self._explicit.read(run_id)  # A live run keeps the values that it has.
        with self._writing():
            self._explicit.write(run_id, values)
        command = ResumeRun(
            run_id=run_id,
            env_source="caller",
            env_names=tuple(sorted(values)),
            depth=caller_depth(),
            max_budget_usd=max_budget_usd,
        )
        await folder.send(command)
        return run_id

    async def cancel(self, run_id: str) -> str:
        return (await self._folder(run_id).send(CancelRun(run_id=run_id))).run_id

    async def answer(self, run_id: str, step: str | None, answers: Mapping[str, Any]) -> None:
        given = Content.of(jsontext.dump(answers).encode())
        await self._folder(run_id).send(AnswerStep(run_id=run_id, step=step, answers=given))

    async def emit(self, event: dict[str, Any]) -> PublishReceipt:
        with self._writing():
            return inbox.store(self._run_dir, event)

    async def get(self, run_id: str, wait: bool = False, at: int | None = None) -> RunResult:
        folder = self._folder(run_id)
        if wait:
            await inbox.attend_to_waits(folder)
        if wait and await folder.look(lambda run: bool(run.deadlines)):
            await folder.send(Wake())  # A question's timeout may have passed during a pause.
        while wait and await folder.look(lambda run: run.status) == "running":
            await self._drive_a_while(run_id)
        if wait and (driver := self._drivers.pop(run_id, None)) and not driver.done():
            await asyncio.shield(driver)
        run = await folder.ask(GetRun(run_id=run_id, at=at))
        handoffs = {
            name: jsontext.DECODER.decode((await folder.blobs.read(WORKSPACE, content)).decode())
            for name, content in run.handoffs.items()
        }
        blobs = {name: str(folder.blobs.folder / str(c.blob)) for name, c in run.artifacts.items()}
        return RunResult(**vars(run.facts), handoffs=handoffs, artifacts=blobs)

    async def read(self, run: RunDetails, content: Content) -> bytes:
        return await self._folder(run.run_id).blobs.read(WORKSPACE, content)

    async def with_artifacts_if_writable(self, run: RunResult, logger: logging.Logger) -> RunResult:
        home = self._run_dir / run.run_id
        paths = {name: home / "artifacts" / name for name in run.artifacts}
        try:
            for name, blob in run.artifacts.items():
                await asyncio.to_thread(
                    write_atomically, paths[name], Path(blob).read_bytes(), home
                )
        except OSError as error:
            logger.warning("Cannot write an artifact: %s. Its blob's path is given instead.", error)
            return run
        return run.model_copy(update={"artifacts": {n: str(path) for n, path in paths.items()}})

    async def events(
        self, run_id: str, after: int = 0, follow: bool = True, until: WaitUntil = "end"
    ) -> AsyncGenerator[CloudEvent, None]:
        folder = self._folder(run_id)
        while True:
            status = await folder.look(lambda run: run.status)
            while page := await folder.log.read_stream(folder.stream.key, after):
                after = page[-1].version
                for recorded in page:
                    yield CloudEvent.model_validate_json(encode_cloud_event(recorded))
            if follow and status == "running":
                await self._drive_a_while(run_id)
            elif follow and status == "paused" and until == "end":
                self._drive(run_id)  # A question's timeout may have passed.
                await asyncio.sleep(10 * POLL_SECONDS)
            else:
                return

    def _folder(self, run_id: str) -> RunFolder:
        return RunFolder(self._run_dir, run_id).existing()

    async def _env_after(self, folder: RunFolder, given: Env) -> dict[str, str]:
        """Lay `given` over a run's explicit values, for a resume or a fork. None may be lost."""
        env = {**self._explicit.read(folder.run_id), **(given or {})}
        if problem := describe_missing_variables(await folder.look(lambda run: run.env_names), env):
            raise InvalidRequest(problem)
        return env

    async def _begin(
        self, folder: RunFolder, command: StartRun, env: Env, blobs_from: RunFolder | None = None
    ) -> StartAnswer:
        taken = folder.has_run
        with self._writing():
            folder.create()
            if blobs_from and not taken:
                source, copy = blobs_from.blobs.folder, folder.blobs.folder
                await asyncio.to_thread(shutil.copytree, source, copy, dirs_exist_ok=True)
            kept = self._explicit.read(folder.run_id) if taken else {}
            self._explicit.write(folder.run_id, {**(env or {}), **kept})
            accepted = await folder.send(command)
        self._drive(folder.run_id)
        return StartAnswer(**vars(accepted), warnings=(id_taken_message(folder.run_id),) * taken)

    def _drive(self, run_id: str) -> asyncio.Task[None]:
        if (task := self._drivers.get(run_id)) and task.done():
            del self._drivers[run_id]
            if not task.cancelled():
                with self._writing():
                    task.result()
        if run_id not in self._drivers:
            env = {**os.environ, **self._explicit.read(run_id)}
            driver = Driver(self._folder(run_id), self._providers, env)
            self._drivers[run_id] = asyncio.create_task(driver.drive())
        return self._drivers[run_id]

    async def _drive_a_while(self, run_id: str) -> None:
        """A driver that is done at once has found another process at work."""
        done, _ = await asyncio.wait([self._drive(run_id)], timeout=POLL_SECONDS)
        await asyncio.sleep(POLL_SECONDS / 5 if done else 0)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "Mend that, or choose another run_dir."
            raise InvalidSettings(f"Cannot write in {self._run_dir}: {error}. {advice}") from None


async def _compare_files(parent: RunFolder, query: PlanFork) -> dict[str, StepFileUsage]:
    async def source(flow: Content, bundle: Content | None) -> FlowSource:
        read = parent.blobs.read
        return FlowSource(
            await read(WORKSPACE, flow), await read(WORKSPACE, bundle) if bundle else None
        )

    started = await parent.look(lambda run: run.started)
    before = await source(started.flow, started.bundle)
    after = await source(query.flow, query.bundle) if query.flow else before
    return await asyncio.to_thread(compare_files, before, after, started.options.provider)
