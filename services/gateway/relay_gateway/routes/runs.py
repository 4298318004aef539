"""Starting, steering and reading one run."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from pydantic_core import to_json

from relay_gateway.calls import Call, Called
from relay_platform.outages import OUTAGES, until_set
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.errors import Fault, InvalidInput, LimitExceeded
from relay_proto.limits import limits
from relay_proto.messages import Stream
from relay_proto.runs.commands import Accepted, CancelRun, GetRun, ResumeRun, StartRun
from relay_proto.runs.requests import ResumeRequest, StartAnswer, StartRequest, WithEnvironment
from relay_proto.runs.terms import RUN, run_stream
from relay_proto.runs.views import RunResult

router = APIRouter(prefix="/v1/runs", tags=["runs"])

POLL_SECONDS = 2
Wait = Annotated[float, Query(ge=0, le=50, description="Seconds to wait for its end.")]


@router.post("", status_code=201, response_model=StartAnswer)
async def start_run(body: StartRequest, call: Called, wait: Wait = 0) -> Response:
    """Start a run. Once this has answered, the run is stored, and goes on by itself."""
    run_input = _input(body)
    if isinstance(body.flow, str):
        flow, new = Content(blob=body.flow), [run_input]
    else:
        flow = Content.blob_of(body.flow.encode())
        new = [run_input, flow]
    await call.platform.blobs.put(call.workspace, new)
    for sha256 in filter(None, (flow.blob, body.bundle)):
        if await call.platform.blobs.size(call.workspace, sha256) > limits().bundle_bytes:
            raise LimitExceeded(f"The flow is over {limits().cite('bundle_bytes')}.")
    folders = await call.use_workspace(body.project)
    # A repeat of the request must name the same run.
    derived = call.gateway.vault.derive("run id", f"{call.workspace}/{call.id}".encode())
    command = StartRun(
        run_id=body.id or derived.hex()[:16],
        flow=flow,
        bundle=Content(blob=body.bundle) if body.bundle else None,
        input=run_input,
        options=body.options,
        env_source=body.env_source,
        traceparent=call.traceparent,
    )
    stream = run_stream(call.workspace, command.run_id)
    with call.gateway.watch.signal(stream.key, only_on_close=True) as closed:
        accepted = await call.send(command, call.workspace, _secret(body))
        result = b"null"
        # The run is stored, so an outage from here on must not look like a refusal.
        with suppress(*OUTAGES):
            if wait and await _until_closed(call, stream, closed, wait, look_first=False):
                result = await _result(call, stream)
    warnings = [
        f"The workspace {call.workspace!r} is also that of {folder}. To part them, set --workspace."
        for folder in folders
        if body.project not in (None, folder)
    ][:3]
    if body.id and not await _started_by(call, body.id):
        warnings.append(f"The run {body.id!r} exists already, with its own flow and input.")
    answer = StartAnswer(**vars(accepted), warnings=tuple(warnings)).encode()
    return call.reply(b'%b,"result":%b}' % (answer[:-1], result) if wait else answer, 201)


@router.get("/{run_id}", response_model=RunResult)
async def get_run(run_id: str, call: Called, wait: Wait = 0) -> Response:
    """The run as it is now. The orchestrator answers, so no projection's lag shows."""
    stream, _, ended = await call.find(RUN, run_id)
    if wait and not ended:
        with call.gateway.watch.signal(stream.key, only_on_close=True) as closed:
            await _until_closed(call, stream, closed, wait, look_first=True)
    return call.reply(await _result(call, stream))


@router.post("/{run_id}/cancel", response_model=Accepted)
async def cancel_run(run_id: str, call: Called) -> Response:
    """The run stays `running` until its processes have ended."""
    stream = (await call.find(RUN, run_id)).stream
    return call.reply(await call.send(CancelRun(run_id=stream.id), stream.workspace))


@router.post("/{run_id}/resume", response_model=Accepted)
async def resume_run(run_id: str, call: Called, body: ResumeRequest | None = None) -> Response:
    """Restart a failed or cancelled run from its checkpoints. Any other is left as it is."""
    body = body or ResumeRequest()
    stream = (await call.find(RUN, run_id)).stream
    command = ResumeRun(
        run_id=stream.id, env_source=body.env_source, max_budget_usd=body.max_budget_usd
    )
    return call.reply(await call.send(command, stream.workspace, _secret(body)))


async def _started_by(call: Call, run_id: str) -> bool:
    [first] = await call.platform.log.read_stream(run_stream(call.workspace, run_id).key, 0, 1)
    return first.command_id == call.id


async def _until_closed(
    call: Call, stream: Stream, closed: asyncio.Event, seconds: float, look_first: bool
) -> bool:
    deadline = time.monotonic() + seconds
    while not (look_first and (await call.platform.log.state_of(stream.key)).closed):
        if (left := deadline - time.monotonic()) <= 0:
            return False
        if await until_set(closed, min(left, POLL_SECONDS)):
            break
        look_first = True
    return True


async def _result(call: Call, stream: Stream) -> bytes:
    run = await call.ask(GetRun(run_id=stream.id), stream.workspace)
    urls = {name: f"/v1/runs/{stream.id}/artifacts/{quote(name)}" for name in run.artifacts}
    # Each handoff goes in as the text that its step wrote.
    handoffs = [
        b"%b:%b" % (to_json(name), await call.platform.blobs.read(stream.workspace, content))
        for name, content in run.handoffs.items()
    ]
    parts = (to_json(run.facts)[:-1], b",".join(handoffs), to_json(urls))
    return b'%b,"handoffs":{%b},"artifacts":%b}' % parts


def _input(body: StartRequest) -> Content:
    try:
        jsontext.check_depth(body.input)
        return Content.of(jsontext.dump(body.input).encode())
    except ValueError as error:
        raise InvalidInput("Bad input:", [Fault(path="input", message=str(error))]) from None


def _secret(body: WithEnvironment) -> bytes | None:
    return json.dumps(body.env).encode() if body.env else None
