"""Actions on one run: start, resume, fork, cancel, answer, and read its result.

The routes and the console both call these. An action stores what is large as blobs, and then sends
a command to the orchestrator, which alone appends to a run. Starting, resuming and forking go
through `relay_platform.runs.lifecycle`, as they do for a run in the caller's process.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from pydantic_core import to_json

from relay_gateway.calls import Call
from relay_gateway.contents import json_content
from relay_gateway.planrelay.actions import require_authorized_build
from relay_gateway.runs.flows import resolve_pushed_flow, store_flow
from relay_gateway.runs.store import GatewayRunStore
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.runs import lifecycle
from relay_platform.tasks import wait_for_signal
from relay_proto.content import Content
from relay_proto.errors import InvalidAnswer, InvalidInput
from relay_proto.runs.commands import AnswerStep, CancelRun, GetRun, PlanFork
from relay_proto.runs.requests import (
    AnswerRequest,
    EnvironmentRequest,
    ForkRequest,
    ResumeRequest,
    StartRequest,
    is_flow_name,
)
from relay_proto.runs.values import RUN, run_stream
from relay_proto.runs.views import RunReceipt, StartAnswer
from relay_proto.streams import Stream

POLL_SECONDS = 2
"""How often a wait asks Postgres, in case a commit hint was lost."""
MAX_FOLDER_WARNINGS = 3


class StartedRun(NamedTuple):
    """The outcome of `start_run`."""

    answer: StartAnswer
    result: bytes | None
    """The `RunResult` as JSON, if the run ended or paused while the caller waited."""


async def find_run(call: Call, run_id: str) -> Stream:
    """Return the stream of the run with this id, or raise `NotFound`."""
    return (await call.find_stream(RUN, run_id)).stream


async def start_run(call: Call, request: StartRequest, wait: float = 0) -> StartedRun:
    """Start a run, and wait up to `wait` seconds for it to end or pause."""
    pushed_as = str(request.flow) if is_flow_name(request.flow) else None
    if pushed_as:
        request = await resolve_pushed_flow(call, pushed_as, request)
    run_input = json_content(request.input, "input", InvalidInput)
    flow = await store_flow(call, call.workspace, request.flow, request.bundle)
    await call.platform.blobs.put(call.workspace, [run_input])
    folders = await call.use_workspace(request.project)
    store = GatewayRunStore(call, call.workspace)
    stream = run_stream(call.workspace, request.id or store.new_run_id())
    result = None
    # Watch before sending, or a short run could end unheard.
    with call.gateway.watch.signal(stream.key, only_at_rest=True) as rested:
        answer = await lifecycle.start_run(
            store,
            _run_request(call, request),
            request.id,
            flow=flow,
            bundle=Content(blob=request.bundle) if request.bundle else None,
            input=run_input,
            input_validated=request.input_validated,
            options=request.options,
            pushed_as=pushed_as,
        )
        # The run is stored, so an outage from here on must not look like a refusal.
        with suppress(*OUTAGE_ERRORS):
            if wait and await _wait_until_resting(call, stream, rested, wait, check_first=False):
                result = await _result_json(call, stream)
    warnings = _shared_workspace_warnings(call.workspace, request.project, folders)
    return StartedRun(answer.model_copy(update={"warnings": (*warnings, *answer.warnings)}), result)


async def resume_run(call: Call, run_id: str, request: ResumeRequest) -> RunReceipt:
    """Restart a failed or cancelled run from its checkpoints."""
    stream = await find_run(call, run_id)
    await require_authorized_build(call, stream)
    store = GatewayRunStore(call, stream.workspace)
    return await lifecycle.resume_run(
        store, _run_request(call, request), stream.id, request.max_budget_usd
    )


async def fork_run(call: Call, run_id: str, request: ForkRequest) -> StartAnswer:
    """Start a new run that keeps those results of its parent that are still valid."""
    parent = await find_run(call, run_id)
    workspace = parent.workspace
    await require_authorized_build(call, parent)
    run_input = None
    if request.input is not None:
        run_input = json_content(request.input, "input", InvalidInput)
        await call.platform.blobs.put(workspace, [run_input])
    flow = await store_flow(call, workspace, request.flow, request.bundle) if request.flow else None
    query = PlanFork(
        run_id=parent.id,
        step=request.step,
        flow=flow,
        bundle=Content(blob=request.bundle) if request.bundle else None,
        input=run_input,
        input_validated=request.input_validated,
        provider=request.provider,
        max_budget_usd=request.max_budget_usd,
    )
    store = GatewayRunStore(call, workspace)
    return await lifecycle.fork_run(store, _run_request(call, request), query, request.id)


async def cancel_run(call: Call, run_id: str) -> RunReceipt:
    """Ask the orchestrator to stop a run."""
    stream = await find_run(call, run_id)
    return await call.send(CancelRun(run_id=stream.id), stream.workspace)


async def answer_run(call: Call, run_id: str, request: AnswerRequest) -> RunReceipt:
    """Answer the questions of an open `ask` step."""
    stream = await find_run(call, run_id)
    answers = json_content(request.answers, "answers", InvalidAnswer)
    await call.platform.blobs.put(stream.workspace, [answers])
    command = AnswerStep(run_id=stream.id, step=request.step, answers=answers)
    return await call.send(command, stream.workspace)


async def get_result(call: Call, run_id: str, wait: float, at: int | None) -> bytes:
    """Return a run's `RunResult` as JSON, after up to `wait` seconds for it to end or pause.

    With `at`, describe the run as it was after that many events.
    """
    found = await call.find_stream(RUN, run_id)
    if wait and not found.resting:
        with call.gateway.watch.signal(found.stream.key, only_at_rest=True) as rested:
            await _wait_until_resting(call, found.stream, rested, wait, check_first=True)
    return await _result_json(call, found.stream, at)


def _run_request(call: Call, request: EnvironmentRequest) -> lifecycle.RunRequest:
    return lifecycle.RunRequest(
        env_source=request.env_source,
        caller_env=request.env,
        explicit_env=request.explicit_values,
        depth=request.depth,
        traceparent=call.traceparent,
    )


def _shared_workspace_warnings(
    workspace: str, project: str | None, folders: tuple[str, ...]
) -> list[str]:
    """Warn that folders other than the caller's project use the same workspace."""
    if project is None:
        return []
    other_folders = [folder for folder in folders if folder != project]
    return [
        f"The workspace {workspace!r} is also that of {folder}. To part them, set --workspace."
        for folder in other_folders[:MAX_FOLDER_WARNINGS]
    ]


async def _wait_until_resting(
    call: Call, stream: Stream, rested: asyncio.Event, seconds: float, check_first: bool
) -> bool:
    """Wait until the run ends or pauses, and return whether it did so in time.

    Pass `check_first` if the run may have come to rest before `rested` was set up.
    """
    deadline = time.monotonic() + seconds
    should_check = check_first
    while True:
        if should_check and (await call.platform.log.status_of(stream.key)).resting:
            return True
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return False
        if await wait_for_signal(rested, min(remaining, POLL_SECONDS)):
            return True
        should_check = True


async def _result_json(call: Call, stream: Stream, at: int | None = None) -> bytes:
    """Encode a `RunResult` by hand, so that each handoff stays the text that its step wrote."""
    run = await call.ask(GetRun(run_id=stream.id, at=at), stream.workspace)
    artifact_urls = {
        name: f"/v1/runs/{stream.id}/artifacts/{quote(name)}" for name in run.artifacts
    }
    handoffs = [
        b"%b:%b" % (to_json(name), await call.platform.blobs.read(stream.workspace, content))
        for name, content in run.handoffs.items()
    ]
    open_object = to_json(run.facts).removesuffix(b"}")
    parts = (open_object, b",".join(handoffs), to_json(artifact_urls))
    return b'%b,"handoffs":{%b},"artifacts":%b}' % parts
