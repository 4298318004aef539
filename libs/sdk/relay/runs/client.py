"""The gateway's routes for runs, as methods. It is a `Backend`."""

import json
import logging
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2

from relay.connection import OUTAGES, Connection, connect, json_body
from relay.home import Home
from relay.runs.backend import caller_depth
from relay.runs.packed_flow import PackedFlow
from relay.runs.preparation import PreparedFork, PreparedRun
from relay.stack import TargetStack, is_remote
from relay.workspaces.selection import Workspace, choose_workspace
from relay_flows.schemas.validators import NO_FOLDER_MESSAGE
from relay_proto import http, jsontext
from relay_proto.content import Content
from relay_proto.errors import (
    BlobMissing,
    FlowDefinitionError,
    InvalidRequest,
    NotFound,
    Unavailable,
)
from relay_proto.events.cloudevents import STRUCTURED_MEDIA_TYPE, CloudEvent
from relay_proto.events.views import PublishReceipt
from relay_proto.runs.requests import WaitUntil
from relay_proto.runs.views import (
    CostReport,
    FlowDetail,
    RunDetails,
    RunPage,
    RunResult,
    StartAnswer,
)
from relay_proto.stack import ConsoleLink, Replay, ReplayReport, StackStatus
from relay_proto.streams import new_id

WAIT_SECONDS, QUICK_SECONDS = 20, 3
_CAUGHT_UP = {http.POSITION: http.LATEST}


class RunClient:
    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._connection, self._workspace = connection, workspace

    async def start(
        self,
        run: PreparedRun,
        run_id: str | None,
        env: Mapping[str, str] | None,
        wait: bool = False,
    ) -> StartAnswer:
        body = {
            **_flow_fields(run.flow),
            **_environment_fields(env),
            **_validated_here(run.flow),
            "input": run.input,
            "id": run_id,
            "options": run.options.model_dump(mode="json", exclude_defaults=True),
            "project": self._workspace.project,
        }
        path = f"/v1/runs?wait={QUICK_SECONDS}" if wait else "/v1/runs"
        return StartAnswer.model_validate(json.loads(await self._post(path, body, run.flow)))

    async def fork(
        self, fork: PreparedFork, run_id: str | None, env: Mapping[str, str] | None
    ) -> StartAnswer:
        body = {
            **(_flow_fields(fork.flow) if fork.flow else {}),
            **_environment_fields(env),
            **_validated_here(fork.flow),
            "from": fork.step,
            "input": fork.input,
            "provider": fork.provider,
            "id": run_id,
            "max_budget_usd": fork.max_budget_usd,
        }
        path = f"{_path(fork.parent)}/fork"
        return StartAnswer.model_validate_json(
            await self._post(path, body, fork.flow, fork.workspace)
        )

    async def answer(self, run_id: str, step: str | None, answers: Mapping[str, Any]) -> None:
        await self._post(f"{_path(run_id)}/answers", {"step": step, "answers": answers})

    async def resume(
        self, run_id: str, env: Mapping[str, str] | None, max_budget_usd: float | None
    ) -> str:
        body = {**_environment_fields(env), "max_budget_usd": max_budget_usd}
        return str(json.loads(await self._post(f"{_path(run_id)}/resume", body))["run_id"])

    async def cancel(self, run_id: str) -> str:
        return str(json.loads(await self._post(f"{_path(run_id)}/cancel", {}))["run_id"])

    async def emit(self, event: dict[str, Any]) -> PublishReceipt:
        headers = {"Content-Type": STRUCTURED_MEDIA_TYPE}
        got = await self._connection.request(
            "POST", "/v1/events", content=json_body(event), headers=headers
        )
        return PublishReceipt.model_validate_json(got.content)

    async def push(
        self, prepared: PreparedRun, name: str | None, env: Mapping[str, str]
    ) -> FlowDetail:
        body = {
            **_flow_fields(prepared.flow),
            "name": name,
            "options": prepared.options.model_dump(mode="json", exclude_defaults=True),
            "env": env,
        }
        return FlowDetail.model_validate_json(await self._post("/v1/flows", body, prepared.flow))

    async def get(self, run_id: str, wait: bool = False, at: int | None = None) -> RunResult:
        """Its artifacts are still URLs."""
        params = {"wait": WAIT_SECONDS if wait else None, "at": at}
        while True:
            got = await self._connection.request(
                "GET", _path(run_id), params=params, following=wait
            )
            # Pydantic's own parser refuses the lone surrogates that a handoff may hold.
            run = RunResult.model_validate(json.loads(got.content))
            if not wait or run.status != "running":
                return run

    async def read(self, run: RunDetails, content: Content) -> bytes:
        if content.loaded:
            return content.data
        path, headers = f"/v1/blobs/{content.blob}", {http.WORKSPACE: run.workspace}
        return (await self._connection.request("GET", path, headers=headers)).content

    async def with_artifacts(self, run: RunResult, folder: Path | None = None) -> RunResult:
        """Write its artifacts to disk, and give the run with their paths."""
        paths = {}
        try:
            for name, url in run.artifacts.items():
                folder = folder or Home.current().artifacts_dir(run.run_id, run.workspace)
                path = folder / name
                await self._download(url, run.workspace, path)
                paths[name] = str(path)
        except OSError as error:
            raise InvalidRequest(
                f"Cannot write an artifact: {error}. It is safe in the stack: "
                f"`relay artifacts {run.run_id} --out DIR` writes it elsewhere."
            ) from None
        return run.model_copy(update={"artifacts": paths})

    async def with_artifacts_if_writable(self, run: RunResult, logger: logging.Logger) -> RunResult:
        try:
            return await self.with_artifacts(run)
        except InvalidRequest as error:
            logger.warning("%s", error)
            return run

    async def events(
        self, run_id: str, after: int = 0, follow: bool = True, until: WaitUntil = "end"
    ) -> AsyncGenerator[CloudEvent, None]:
        while True:
            try:
                async with self._connection.stream(
                    "GET",
                    f"{_path(run_id)}/events",
                    params={"follow": follow, "until": until},
                    headers={"Last-Event-ID": str(after)},
                ) as response:
                    async for frame in httpx2.EventSource(response):
                        if frame.event == "end":
                            return
                        if frame.data:
                            event = CloudEvent.model_validate_json(frame.data)
                            after = event.relayversion
                            yield event
                raise Unavailable("The stream of events was cut off.")
            except OUTAGES as error:
                await self._connection.wait_out(error, following=follow)

    async def output(
        self, run_id: str, step: str, attempt: int, offset: int = 0, following: bool = False
    ) -> tuple[bytes, int | None]:
        """What an attempt has printed since `offset`, and the next offset if it still runs."""
        params = {"step": step, "attempt": attempt, "offset": offset}
        path = f"{_path(run_id)}/output"
        got = await self._connection.request("GET", path, params=params, following=following)
        more = got.headers.get(http.NEXT_OFFSET)
        return got.content, int(more) if more else None

    async def runs(self, **filters: Any) -> RunPage:
        got = await self._connection.request("GET", "/v1/runs", params=filters, headers=_CAUGHT_UP)
        return RunPage.model_validate_json(got.content)

    async def costs(self, **filters: Any) -> CostReport:
        got = await self._connection.request("GET", "/v1/costs", params=filters, headers=_CAUGHT_UP)
        return CostReport.model_validate_json(got.content)

    async def status(self) -> StackStatus:
        got = await self._connection.request("GET", "/v1/status")
        return StackStatus.model_validate_json(got.content)

    async def console_link(self) -> ConsoleLink:
        got = await self._connection.request("POST", "/v1/console-links")
        link = ConsoleLink.model_validate_json(got.content)
        # Behind a proxy that ends TLS, the gateway takes itself for plain HTTP.
        url = httpx2.URL(link.url).copy_with(scheme=got.url.scheme)
        return link.model_copy(update={"url": str(url)})

    async def replay(self, check: bool) -> ReplayReport:
        same = {http.IDEMPOTENCY_KEY: new_id()}
        while True:
            body = Replay(check=check).encode()
            got = await self._connection.request("POST", "/v1/replay", content=body, headers=same)
            if (report := ReplayReport.model_validate_json(got.content)).done:
                return report

    async def _post(
        self, path: str, body: dict[str, Any], flow: PackedFlow | None = None, workspace: str = ""
    ) -> bytes:
        """A flow's blobs are sent only if the stack says that it lacks them."""
        content = json_body(body)
        headers = {http.WORKSPACE: workspace} if workspace else {}
        request = self._connection.request
        try:
            return (await request("POST", path, content=content, headers=headers)).content
        except BlobMissing:
            for blob in flow.blobs if flow else ():
                await request("PUT", f"/v1/blobs/{blob.blob}", content=blob.data, headers=headers)
        return (await request("POST", path, content=content, headers=headers)).content

    async def _download(self, url: str, workspace: str, path: Path) -> None:
        async def download() -> None:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
                draft, headers = Path(scratch, "artifact"), {http.WORKSPACE: workspace}
                async with self._connection.stream("GET", url, headers=headers) as response:
                    with draft.open("wb") as file:
                        async for chunk in response.aiter_bytes():
                            file.write(chunk)
                draft.replace(path)

        path.parent.mkdir(parents=True, exist_ok=True)
        await self._connection.persist(download, following=True)


@asynccontextmanager
async def open_run_client(
    workspace: str | None, logger: logging.Logger
) -> AsyncIterator[RunClient]:
    chosen = choose_workspace(workspace)
    async with connect(TargetStack.of(), chosen.name, logger) as connection:
        yield RunClient(connection, chosen)


def _path(run_id: str) -> str:
    if not run_id.isascii() or "/" in run_id or not run_id.strip("."):
        raise NotFound(f"There is no run {run_id!r}. `relay runs --all` lists them.")
    return f"/v1/runs/{quote(run_id)}"


def _validated_here(flow: PackedFlow | None) -> dict[str, Any]:
    """A caller that has the flow has run the input's validators, which must not run twice."""
    return {"input_validated": True} if flow and flow.spec.code else {}


def _flow_fields(flow: PackedFlow) -> dict[str, Any]:
    if (code := flow.spec.code) and code.outputs and not code.file:
        raise FlowDefinitionError(NO_FOLDER_MESSAGE)
    return {"flow": flow.content.blob, "bundle": flow.bundle.blob if flow.bundle else None}


def _environment_fields(extra: Mapping[str, str] | None) -> dict[str, Any]:
    """A local stack gets the caller's whole environment, and a remote one only what is named."""
    env = {**({} if is_remote() else os.environ), **(extra or {})}
    names = [jsontext.clean(name) for name in extra or () if name]
    return {
        "env": {jsontext.clean(name): jsontext.clean(value) for name, value in env.items() if name},
        "env_source": "spawner" if is_remote() else "caller",
        **({"explicit_env": names} if names and not is_remote() else {}),
        **({"depth": depth} if (depth := caller_depth()) else {}),
    }
