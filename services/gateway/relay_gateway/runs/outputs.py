"""What a run leaves behind: its events, its steps' output and its artifacts."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from pydantic import Field
from sse_starlette import EventSourceResponse

from relay_gateway.calls import Call, Called
from relay_gateway.openapi import answers_with
from relay_gateway.parameters import BYTES, NEVER_RENDERED, SSE
from relay_gateway.workspaces.blob_routes import streamed
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.tasks import wait_for_signal
from relay_proto import http
from relay_proto.errors import NotFound
from relay_proto.events.cloudevents import encode_cloud_event
from relay_proto.faults import did_you_mean
from relay_proto.runs.commands import FindOutput, GetRun, ReadOutput
from relay_proto.runs.requests import WaitUntil
from relay_proto.runs.values import RUN

router = APIRouter(prefix="/v1/runs/{run_id}", tags=["runs"])

_Version = Annotated[int, Field(ge=0, lt=2**31)]


@router.get("/events", response_class=Response, responses=answers_with(SSE))
async def follow_run_events(
    run_id: str,
    call: Called,
    follow: Annotated[bool, Query(description="Stay open until the run ends.")] = True,
    until: Annotated[WaitUntil, Query(description="Whether a pause ends the stream too.")] = "end",
    last_event_id: Annotated[_Version, Header(description="Start after this version.")] = 0,
) -> Response:
    """CloudEvents, as server-sent events. An `end` event says that there are no more."""
    stream = (await call.find(RUN, run_id)).stream
    return EventSourceResponse(
        _frames(call, stream.key, last_event_id, until if follow else None), ping=5
    )


async def _frames(
    call: Call, key: str, after: int, until: WaitUntil | None
) -> AsyncIterator[bytes]:
    """An outage ends the stream with no `end`, and the reader comes back with its last id."""
    log = call.platform.log
    with suppress(*OUTAGE_ERRORS), call.gateway.watch.signal(key) as grown:
        while True:
            version, closed, resting = await log.status_of(key)
            while after < version and (events := await log.read_stream(key, after, limit=200)):
                frames = (
                    b"id: %d\ndata: %b\n\n" % (e.version, encode_cloud_event(e)) for e in events
                )
                yield b"".join(frames)
                after = events[-1].version
            if closed or not until or (resting and until == "pause"):
                yield b"event: end\ndata: {}\n\n"
                return
            await wait_for_signal(grown, 1)


@router.get(
    "/output",
    name="read_attempt_output",
    response_class=Response,
    responses=answers_with(BYTES, header=http.NEXT_OFFSET),
)
async def attempt_output(
    run_id: str, call: Called, step: str, attempt: int, offset: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """What an attempt has printed since `offset`. While it runs, `Relay-Next-Offset` is set."""
    stream = (await call.find(RUN, run_id)).stream
    place = await call.ask(
        FindOutput(run_id=stream.id, step=step, attempt=attempt), stream.workspace
    )
    if place.node:
        query = ReadOutput(run_id=stream.id, step=step, attempt=attempt, offset=offset)
        piece = await call.ask(query, stream.workspace, place.node)
        headers = {http.NEXT_OFFSET: str(piece.next_offset), **NEVER_RENDERED}
        return Response(piece.data, headers=headers, media_type=BYTES)
    data = b""
    if kept := place.kept:
        data = kept.since(offset, await call.platform.blobs.read(stream.workspace, kept.content))
    return Response(data, headers=NEVER_RENDERED, media_type=BYTES)


@router.get("/artifacts/{name:path}", response_class=Response, responses=answers_with(BYTES))
async def get_artifact(run_id: str, name: str, call: Called) -> Response:
    stream = (await call.find(RUN, run_id)).stream
    artifacts = (await call.ask(GetRun(run_id=stream.id), stream.workspace)).artifacts
    if name not in artifacts:
        raise NotFound(f"The run has no artifact {name!r}.{did_you_mean(name, artifacts)}")
    return await streamed(call, stream.workspace, str(artifacts[name].blob))
