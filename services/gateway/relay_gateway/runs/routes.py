"""Starting, steering and reading one run."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from pydantic_core import to_json

from relay_gateway.calls import Call, Called
from relay_gateway.contents import json_content
from relay_gateway.planrelay.actions import require_mandate
from relay_gateway.runs.actions import plan_fork
from relay_gateway.runs.environments import RunEnvironment
from relay_gateway.runs.flows import stored_flow, unfolded
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.tasks import wait_for_signal
from relay_proto.content import Content
from relay_proto.errors import InvalidAnswer, InvalidInput
from relay_proto.runs.commands import AnswerStep, CancelRun, GetRun, PlanFork, ResumeRun, StartRun
from relay_proto.runs.requests import (
    AnswerRequest,
    ForkRequest,
    ResumeRequest,
    StartRequest,
    id_taken_message,
    is_flow_name,
)
from relay_proto.runs.values import RUN, run_stream
from relay_proto.runs.views import RunReceipt, RunResult, StartAnswer
from relay_proto.streams import Stream

router = APIRouter(prefix="/v1/runs", tags=["runs"])

POLL_SECONDS = 2
Wait = Annotated[float, Query(ge=0, le=50, description="Seconds to wait for its end or a pause.")]
At = Annotated[int | None, Query(ge=1, lt=2**31, description="As it was after this many events.")]


@router.post("", status_code=201, response_model=StartAnswer)
async def start_run(body: StartRequest, call: Called, wait: Wait = 0) -> Response:
    """Start a run. Once this has answered, the run is stored, and goes on by itself."""
    pushed_as = str(body.flow) if is_flow_name(body.flow) else None
    body = await unfolded(call, pushed_as, body) if pushed_as else body
    run_input = json_content(body.input, "input", InvalidInput)
    flow = await stored_flow(call, call.workspace, body.flow, body.bundle)
    await call.platform.blobs.put(call.workspace, [run_input])
    folders = await call.use_workspace(body.project)
    environment = await RunEnvironment.for_start(call, body, pushed_as)
    command = StartRun(
        run_id=body.id or call.derived_id("run id"),
        flow=flow,
        bundle=Content(blob=body.bundle) if body.bundle else None,
        input=run_input,
        input_validated=body.input_validated,
        options=body.options,
        env_source=environment.source,
        env_names=environment.names,
        depth=body.depth,
        traceparent=call.traceparent,
        pushed_as=pushed_as,
    )
    stream = run_stream(call.workspace, command.run_id)
    await environment.keep(call, stream)
    with call.gateway.watch.signal(stream.key, only_at_rest=True) as rested:
        accepted = await call.send(command, call.workspace, environment.secret)
        result = b"null"
        # The run is stored, so an outage from here on must not look like a refusal.
        with suppress(*OUTAGE_ERRORS):
            if wait and await _until_at_rest(call, stream, rested, wait, look_first=False):
                result = await _result(call, stream)
    warnings = [
        f"The workspace {call.workspace!r} is also that of {folder}. To part them, set --workspace."
        for folder in folders
        if body.project not in (None, folder)
    ][:3]
    warnings += await _if_taken(call, call.workspace, body.id)
    answer = StartAnswer(**vars(accepted), warnings=tuple(warnings)).encode()
    return call.reply(b'%b,"result":%b}' % (answer[:-1], result) if wait else answer, 201)


@router.get("/{run_id}", response_model=RunResult)
async def get_run(run_id: str, call: Called, wait: Wait = 0, at: At = None) -> Response:
    """The orchestrator answers, so no projection's lag shows."""
    stream, _, resting = await call.find(RUN, run_id)
    if wait and not resting:
        with call.gateway.watch.signal(stream.key, only_at_rest=True) as rested:
            await _until_at_rest(call, stream, rested, wait, look_first=True)
    return call.reply(await _result(call, stream, at))


@router.post("/{run_id}/cancel", response_model=RunReceipt)
async def cancel_run(run_id: str, call: Called) -> Response:
    """The run stays `running` until its processes have ended."""
    stream = (await call.find(RUN, run_id)).stream
    return call.reply(await call.send(CancelRun(run_id=stream.id), stream.workspace))


@router.post("/{run_id}/resume", response_model=RunReceipt)
async def resume_run(run_id: str, call: Called, body: ResumeRequest | None = None) -> Response:
    """Restart a failed or cancelled run from its checkpoints. Any other is left as it is."""
    body = body or ResumeRequest()
    stream = (await call.find(RUN, run_id)).stream
    await require_mandate(call, stream)
    environment = await RunEnvironment.after(call, stream, body)
    command = ResumeRun(
        run_id=stream.id,
        env_source=environment.source,
        env_names=environment.names,
        depth=body.depth,
        max_budget_usd=body.max_budget_usd,
    )
    await environment.keep(call, stream)
    return call.reply(await call.send(command, stream.workspace, environment.secret))


@router.post("/{run_id}/fork", status_code=201, response_model=StartAnswer)
async def fork_run(run_id: str, call: Called, body: ForkRequest) -> Response:
    """Start a new run that keeps each result of this one that a step and the edits leave valid."""
    _, parent, workspace = stream = (await call.find(RUN, run_id)).stream
    await require_mandate(call, stream)
    run_input = None if body.input is None else json_content(body.input, "input", InvalidInput)
    await call.platform.blobs.put(workspace, [run_input] if run_input else [])
    environment = await RunEnvironment.after(call, stream, body)
    query = PlanFork(
        run_id=parent,
        step=body.step,
        flow=await stored_flow(call, workspace, body.flow, body.bundle) if body.flow else None,
        bundle=Content(blob=body.bundle) if body.bundle else None,
        input=run_input,
        input_validated=body.input_validated,
        env_source=environment.source,
        provider=body.provider,
        max_budget_usd=body.max_budget_usd,
    )
    plan = await plan_fork(call, query, workspace, environment.secret)
    fork_id = body.id or call.derived_id("run id")
    command = query.start(
        plan, fork_id, environment.source, call.traceparent, body.depth, environment.names
    )
    await call.platform.blobs.put(workspace, [c for c in command.attachments() if c.is_new])
    # Only the keepsake names these, so the append would not notice if a prune took them first.
    if kept := {sha256 for ending in plan.keepsake.endings.values() for sha256 in ending.blobs()}:
        await call.platform.blobs.touch(workspace, kept)
    await environment.keep(call, run_stream(workspace, fork_id))
    accepted = await call.send(command, workspace, environment.secret)
    warnings = await _if_taken(call, workspace, body.id)
    return call.reply(StartAnswer(**vars(accepted), warnings=tuple(warnings)).encode(), 201)


@router.post("/{run_id}/answers", response_model=RunReceipt)
async def answer_run(run_id: str, call: Called, body: AnswerRequest) -> Response:
    """Answer an open `ask`. A refused answer leaves it open."""
    stream = (await call.find(RUN, run_id)).stream
    answers = json_content(body.answers, "answers", InvalidAnswer)
    await call.platform.blobs.put(stream.workspace, [answers])
    command = AnswerStep(run_id=stream.id, step=body.step, answers=answers)
    return call.reply(await call.send(command, stream.workspace))


async def _if_taken(call: Call, workspace: str, run_id: str | None) -> list[str]:
    if not run_id:
        return []
    [first] = await call.platform.log.read_stream(run_stream(workspace, run_id).key, 0, 1)
    return [] if first.command_id == call.id else [id_taken_message(run_id)]


async def _until_at_rest(
    call: Call, stream: Stream, rested: asyncio.Event, seconds: float, look_first: bool
) -> bool:
    deadline = time.monotonic() + seconds
    while not (look_first and (await call.platform.log.status_of(stream.key)).resting):
        if (left := deadline - time.monotonic()) <= 0:
            return False
        if await wait_for_signal(rested, min(left, POLL_SECONDS)):
            break
        look_first = True
    return True


async def _result(call: Call, stream: Stream, at: int | None = None) -> bytes:
    run = await call.ask(GetRun(run_id=stream.id, at=at), stream.workspace)
    urls = {name: f"/v1/runs/{stream.id}/artifacts/{quote(name)}" for name in run.artifacts}
    # Each handoff goes in as the text that its step wrote.
    handoffs = [
        b"%b:%b" % (to_json(name), await call.platform.blobs.read(stream.workspace, content))
        for name, content in run.handoffs.items()
    ]
    parts = (to_json(run.facts)[:-1], b",".join(handoffs), to_json(urls))
    return b'%b,"handoffs":{%b},"artifacts":%b}' % parts
