"""The HTTP routes for runs, their costs and pushed flows.

A route's name is its OpenAPI operation id, and its docstring is the operation's description.
"""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from pydantic import AwareDatetime, Field
from sse_starlette import EventSourceResponse

from relay_gateway.openapi import READS_OWN_WRITES, responds_with
from relay_gateway.parameters import Everywhere, Limit, Position, UserCall, Version
from relay_gateway.responses import BYTES, SSE, SSE_PING_SECONDS, bytes_response
from relay_gateway.runs import actions, flows, outputs, queries
from relay_proto import http
from relay_proto.fields import Label
from relay_proto.runs.commands import RemoveFlow
from relay_proto.runs.requests import (
    AnswerRequest,
    ForkRequest,
    PushRequest,
    ResumeRequest,
    StartRequest,
    WaitUntil,
)
from relay_proto.runs.values import RunStatus
from relay_proto.runs.views import (
    CheckpointPage,
    CostGrouping,
    CostReport,
    FlowDetail,
    FlowList,
    RunPage,
    RunReceipt,
    RunResult,
    StartAnswer,
)
from relay_proto.streams import Done

run_router = APIRouter(prefix="/v1/runs", tags=["runs"])
run_list_router = APIRouter(prefix="/v1/runs", tags=["lists"])
run_output_router = APIRouter(prefix="/v1/runs/{run_id}", tags=["runs"])
cost_router = APIRouter(prefix="/v1/costs", tags=["lists"])
flow_router = APIRouter(prefix="/v1/flows", tags=["flows"])

_Wait = Annotated[float, Query(ge=0, le=50, description="Seconds to wait for its end or a pause.")]
_At = Annotated[int | None, Query(ge=1, lt=2**31, description="As it was after this many events.")]
_LastEventId = Annotated[
    int, Field(ge=0, lt=2**31), Header(description="Start after this version.")
]
# Outside these bounds, a time may have no form in UTC.
_Since = Annotated[
    AwareDatetime | None,
    Query(ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9999, 1, 1, tzinfo=UTC)),
]


@run_router.post("", status_code=201, response_model=StartAnswer)
async def start_run(body: StartRequest, call: UserCall, wait: _Wait = 0) -> Response:
    """Start a run. Once this has answered, the run is stored, and goes on by itself."""
    started = await actions.start_run(call, body, wait)
    answer = started.answer.encode()
    if wait:  # The result is JSON already, so it is spliced into the object.
        answer = b'%b,"result":%b}' % (answer.removesuffix(b"}"), started.result or b"null")
    return call.reply(answer, 201)


@run_router.get("/{run_id}", response_model=RunResult)
async def get_run(run_id: str, call: UserCall, wait: _Wait = 0, at: _At = None) -> Response:
    """Get a run's status and results. The orchestrator answers, so no read model's lag shows."""
    return call.reply(await actions.get_result(call, run_id, wait, at))


@run_router.post("/{run_id}/cancel", response_model=RunReceipt)
async def cancel_run(run_id: str, call: UserCall) -> Response:
    """Cancel a run. The run stays `running` until its processes have ended."""
    return call.reply(await actions.cancel_run(call, run_id))


@run_router.post("/{run_id}/resume", response_model=RunReceipt)
async def resume_run(run_id: str, call: UserCall, body: ResumeRequest | None = None) -> Response:
    """Restart a failed or cancelled run from its checkpoints. Any other run is left as it is."""
    return call.reply(await actions.resume_run(call, run_id, body or ResumeRequest()))


@run_router.post("/{run_id}/fork", status_code=201, response_model=StartAnswer)
async def fork_run(run_id: str, call: UserCall, body: ForkRequest) -> Response:
    """Start a new run that keeps each result that the chosen step and the edits leave valid."""
    answer = await actions.fork_run(call, run_id, body)
    return call.reply(answer.encode(), 201)


@run_router.post("/{run_id}/answers", response_model=RunReceipt)
async def answer_run(run_id: str, call: UserCall, body: AnswerRequest) -> Response:
    """Answer an open `ask` step. A refused answer leaves the step open."""
    return call.reply(await actions.answer_run(call, run_id, body))


@run_list_router.get("", openapi_extra=READS_OWN_WRITES)
async def list_runs(
    call: UserCall,
    everywhere: Everywhere = False,
    status: RunStatus | None = None,
    flow: Label | None = None,
    cursor: Position = None,
    limit: Limit = 50,
) -> RunPage:
    """List runs, newest first."""
    await call.read_own_writes()
    workspace = call.workspace_filter(everywhere)
    return await queries.list_runs(call.platform.database, workspace, status, flow, cursor, limit)


@run_list_router.get("/{run_id}/checkpoints", openapi_extra=READS_OWN_WRITES)
async def list_checkpoints(
    run_id: str, call: UserCall, cursor: Version = 0, limit: Limit = 200
) -> CheckpointPage:
    """List a run's checkpoints, oldest first. There is one for each step that has ended."""
    run = await actions.find_run(call, run_id)
    await call.read_own_writes()
    return await queries.list_checkpoints(call.platform.database, run.key, cursor, limit)


@cost_router.get("", openapi_extra=READS_OWN_WRITES)
async def get_costs(
    call: UserCall,
    by: CostGrouping = "flow",
    everywhere: Everywhere = False,
    run: str | None = None,
    since: _Since = None,
) -> CostReport:
    """Sum the costs of runs and agents, in the groups that `by` chooses."""
    stream_key = (await actions.find_run(call, run)).key if run else None
    await call.read_own_writes()
    workspace = call.workspace_filter(everywhere or bool(run))
    return await queries.cost_report(call.platform.database, by, workspace, stream_key, since)


@run_output_router.get("/events", response_class=Response, responses=responds_with(SSE))
async def follow_run_events(
    run_id: str,
    call: UserCall,
    follow: Annotated[bool, Query(description="Stay open until the run ends.")] = True,
    until: Annotated[WaitUntil, Query(description="Whether a pause ends the stream too.")] = "end",
    last_event_id: _LastEventId = 0,
) -> Response:
    """Stream a run's CloudEvents as server-sent events. An `end` event says that none follow."""
    run = await actions.find_run(call, run_id)
    frames = outputs.follow_events(call, run, last_event_id, until if follow else None)
    return EventSourceResponse(frames, ping=SSE_PING_SECONDS)


@run_output_router.get(
    "/output", response_class=Response, responses=responds_with(BYTES, header=http.NEXT_OFFSET)
)
async def read_attempt_output(
    run_id: str, call: UserCall, step: str, attempt: int, offset: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """Read an attempt's output from `offset`. While it runs, `Relay-Next-Offset` is set."""
    output = await outputs.read_attempt_output(call, run_id, step, attempt, offset)
    if output.next_offset is None:
        return bytes_response(output.data)
    return bytes_response(output.data, {http.NEXT_OFFSET: str(output.next_offset)})


@run_output_router.get(
    "/artifacts/{name:path}", response_class=Response, responses=responds_with(BYTES)
)
async def get_artifact(run_id: str, name: str, call: UserCall) -> Response:
    """Download one of a run's artifacts."""
    return await outputs.download_artifact(call, run_id, name)


@flow_router.post("", status_code=201, response_model=FlowDetail)
async def push_flow(body: PushRequest, call: UserCall) -> Response:
    """Push a flow, replacing any of that name. `POST /v1/runs` and triggers can then name it."""
    return call.reply(await flows.push_flow(call, body), 201)


@flow_router.get("")
async def list_flows(call: UserCall) -> FlowList:
    """List the pushed flows by name."""
    return await flows.list_flows(call)


@flow_router.get("/{name:path}")
async def get_flow(name: str, call: UserCall) -> FlowDetail:
    """Get a pushed flow, with the schema of its input."""
    return await flows.get_flow(call, name)


@flow_router.delete("/{name:path}", response_model=Done)
async def remove_flow(name: str, call: UserCall) -> Response:
    """Remove a pushed flow. Its runs go on. A trigger that names it fails until the next push."""
    return call.reply(await call.send(RemoveFlow(name=name), call.workspace))
