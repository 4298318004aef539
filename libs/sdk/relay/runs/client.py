"""The `Backend` for runs on the services: a client for the gateway's routes.

`Orchestrator` uses the methods that `Backend` describes. The CLI also uses the others, which push
flows, list runs and costs, and ask about the stack.
"""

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

from relay.connection import OUTAGES, READ_LATEST, Connection, connect, json_body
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

WAIT_SECONDS = 20
"""How long one long poll waits for a run to end or pause."""
QUICK_RUN_SECONDS = 3
"""A run that ends this soon comes back in the answer to its start, which saves a request."""


class RunClient:
    """The gateway's routes for runs, as methods."""

    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._connection = connection
        self._workspace = workspace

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
            **_validation_fields(run.flow),
            "input": run.input,
            "id": run_id,
            "options": run.options.model_dump(mode="json", exclude_defaults=True),
            "project": self._workspace.project,
        }
        path = f"/v1/runs?wait={QUICK_RUN_SECONDS}" if wait else "/v1/runs"
        return StartAnswer.model_validate(json.loads(await self._post(path, body, run.flow)))

    async def fork(
        self, fork: PreparedFork, run_id: str | None, env: Mapping[str, str] | None
    ) -> StartAnswer:
        body = {
            **(_flow_fields(fork.flow) if fork.flow else {}),
            **_environment_fields(env),
            **_validation_fields(fork.flow),
            "from": fork.step,
            "input": fork.input,
            "provider": fork.provider,
            "id": run_id,
            "max_budget_usd": fork.max_budget_usd,
        }
        path = f"{_run_path(fork.parent)}/fork"
        return StartAnswer.model_validate_json(
            await self._post(path, body, fork.flow, fork.workspace)
        )

    async def answer(self, run_id: str, step: str | None, answers: Mapping[str, Any]) -> None:
        await self._post(f"{_run_path(run_id)}/answers", {"step": step, "answers": answers})

    async def resume(
        self, run_id: str, env: Mapping[str, str] | None, max_budget_usd: float | None
    ) -> str:
        body = {**_environment_fields(env), "max_budget_usd": max_budget_usd}
        return str(json.loads(await self._post(f"{_run_path(run_id)}/resume", body))["run_id"])

    async def cancel(self, run_id: str) -> str:
        return str(json.loads(await self._post(f"{_run_path(run_id)}/cancel", {}))["run_id"])

    async def emit(self, event: dict[str, Any]) -> PublishReceipt:
        headers = {"Content-Type": STRUCTURED_MEDIA_TYPE}
        response = await self._connection.request(
            "POST", "/v1/events", content=json_body(event), headers=headers
        )
        return PublishReceipt.model_validate_json(response.content)

    async def push(
        self, prepared: PreparedRun, name: str | None, env: Mapping[str, str]
    ) -> FlowDetail:
        """Store a flow under a name, so that triggers and HTTP requests can start it."""
        body = {
            **_flow_fields(prepared.flow),
            "name": name,
            "options": prepared.options.model_dump(mode="json", exclude_defaults=True),
            "env": env,
        }
        return FlowDetail.model_validate_json(await self._post("/v1/flows", body, prepared.flow))

    async def get(self, run_id: str, wait: bool = False, at: int | None = None) -> RunResult:
        """Return a run, with the URLs of its artifacts in place of paths."""
        params = {"wait": WAIT_SECONDS if wait else None, "at": at}
        while True:
            response = await self._connection.request(
                "GET", _run_path(run_id), params=params, following=wait
            )
            # Pydantic's own parser refuses the lone surrogates that a handoff may hold.
            run = RunResult.model_validate(json.loads(response.content))
            if not wait or run.status != "running":
                return run

    async def read(self, run: RunDetails, content: Content) -> bytes:
        if content.loaded:
            return content.data
        path = f"/v1/blobs/{content.blob}"
        headers = {http.WORKSPACE: run.workspace}
        return (await self._connection.request("GET", path, headers=headers)).content

    async def with_artifacts(self, run: RunResult, folder: Path | None = None) -> RunResult:
        """Download a run's artifacts, and return the run with their paths."""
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
                    f"{_run_path(run_id)}/events",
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
                await self._connection.pause_or_give_up(error, following=follow)

    async def output(
        self, run_id: str, step: str, attempt: int, offset: int = 0, following: bool = False
    ) -> tuple[bytes, int | None]:
        """Return what an attempt has printed since `offset`, and the next offset.

        The next offset is None once the attempt has ended.
        """
        params = {"step": step, "attempt": attempt, "offset": offset}
        path = f"{_run_path(run_id)}/output"
        response = await self._connection.request("GET", path, params=params, following=following)
        next_offset = response.headers.get(http.NEXT_OFFSET)
        return response.content, int(next_offset) if next_offset else None

    async def runs(self, **filters: Any) -> RunPage:
        """Return one page of the list of runs. `filters` are the route's query parameters."""
        response = await self._connection.request(
            "GET", "/v1/runs", params=filters, headers=READ_LATEST
        )
        return RunPage.model_validate_json(response.content)

    async def costs(self, **filters: Any) -> CostReport:
        """Return the report of costs. `filters` are the route's query parameters."""
        response = await self._connection.request(
            "GET", "/v1/costs", params=filters, headers=READ_LATEST
        )
        return CostReport.model_validate_json(response.content)

    async def status(self) -> StackStatus:
        """Return the health of the stack's services."""
        response = await self._connection.request("GET", "/v1/status")
        return StackStatus.model_validate_json(response.content)

    async def console_link(self) -> ConsoleLink:
        """Return a link that signs a browser in to the console."""
        response = await self._connection.request("POST", "/v1/console-links")
        link = ConsoleLink.model_validate_json(response.content)
        # Behind a proxy that ends TLS, the gateway takes itself for plain HTTP.
        url = httpx2.URL(link.url).copy_with(scheme=response.url.scheme)
        return link.model_copy(update={"url": str(url)})

    async def replay(self, check: bool) -> ReplayReport:
        """Rebuild the read models, or only `check` them, and wait for the report."""
        headers = {http.IDEMPOTENCY_KEY: new_id()}
        body = Replay(check=check).encode()
        while True:
            response = await self._connection.request(
                "POST", "/v1/replay", content=body, headers=headers
            )
            report = ReplayReport.model_validate_json(response.content)
            if report.done:
                return report

    async def _post(
        self, path: str, body: dict[str, Any], flow: PackedFlow | None = None, workspace: str = ""
    ) -> bytes:
        """Send a request, and upload the flow's blobs only if the stack lacks them."""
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
        """Download to a draft and rename it, so that no artifact is ever half written."""

        async def download() -> None:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
                draft = Path(scratch, "artifact")
                headers = {http.WORKSPACE: workspace}
                async with self._connection.stream("GET", url, headers=headers) as response:
                    with draft.open("wb") as file:
                        async for chunk in response.aiter_bytes():
                            file.write(chunk)
                draft.replace(path)

        path.parent.mkdir(parents=True, exist_ok=True)
        await self._connection.retry_on_outage(download, following=True)


@asynccontextmanager
async def open_run_client(
    workspace: str | None, logger: logging.Logger
) -> AsyncIterator[RunClient]:
    """Connect to the stack that the environment names, and yield a `RunClient`."""
    chosen = choose_workspace(workspace)
    async with connect(TargetStack.of(), chosen.name, logger) as connection:
        yield RunClient(connection, chosen)


def _run_path(run_id: str) -> str:
    """Return a run's route. Refuse an id that could lead to another route."""
    if not run_id.isascii() or "/" in run_id or not run_id.strip("."):
        raise NotFound(f"There is no run {run_id!r}. `relay runs --all` lists them.")
    return f"/v1/runs/{quote(run_id)}"


def _validation_fields(flow: PackedFlow | None) -> dict[str, Any]:
    """Say that the input's validators have run here, so that they do not run twice."""
    return {"input_validated": True} if flow and flow.spec.code else {}


def _flow_fields(flow: PackedFlow) -> dict[str, Any]:
    code = flow.spec.code
    if code and code.outputs and not code.file:
        raise FlowDefinitionError(NO_FOLDER_MESSAGE)
    return {"flow": flow.content.blob, "bundle": flow.bundle.blob if flow.bundle else None}


def _environment_fields(extra: Mapping[str, str] | None) -> dict[str, Any]:
    """Describe the steps' environment. A remote stack gets only the `extra` values.

    The local stack gets the caller's whole environment too.
    """
    extra = extra or {}
    remote = is_remote()
    env = extra if remote else {**os.environ, **extra}
    fields: dict[str, Any] = {
        "env": {jsontext.clean(name): jsontext.clean(value) for name, value in env.items() if name},
        "env_source": "spawner" if remote else "caller",
    }
    explicit_names = [jsontext.clean(name) for name in extra if name]
    if explicit_names and not remote:
        fields["explicit_env"] = explicit_names
    if depth := caller_depth():
        fields["depth"] = depth
    return fields
