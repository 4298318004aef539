"""Actions that read what a run produces: its events, its attempts' output and its artifacts."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from fastapi import Response

from relay_gateway.calls import Call
from relay_gateway.responses import END_FRAME, event_frame
from relay_gateway.runs.actions import find_run
from relay_gateway.workspaces.actions import stream_blob
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.tasks import wait_for_signal
from relay_proto.errors import NotFound
from relay_proto.faults import did_you_mean
from relay_proto.runs.commands import FindOutput, GetRun, ReadOutput
from relay_proto.runs.requests import WaitUntil
from relay_proto.streams import Stream

EVENTS_PER_READ = 200
POLL_SECONDS = 1


class AttemptOutput(NamedTuple):
    """A piece of what an attempt has printed."""

    data: bytes
    next_offset: int | None = None
    """Where the next piece starts, while the attempt still runs."""


async def follow_events(
    call: Call, run: Stream, after: int, until: WaitUntil | None
) -> AsyncIterator[bytes]:
    """Yield a run's events after a version, as server-sent events.

    With no `until`, stop at the newest event. An outage ends the stream with no `end` frame, and
    the reader then comes back with its last id.
    """
    log = call.platform.log
    with suppress(*OUTAGE_ERRORS), call.gateway.watch.signal(run.key) as grown:
        while True:
            version, closed, resting = await log.status_of(run.key)
            while after < version:
                events = await log.read_stream(run.key, after, limit=EVENTS_PER_READ)
                if not events:
                    break
                yield b"".join(event_frame(event.version, event) for event in events)
                after = events[-1].version
            if closed or not until or (resting and until == "pause"):
                yield END_FRAME
                return
            await wait_for_signal(grown, POLL_SECONDS)


async def read_attempt_output(
    call: Call, run_id: str, step: str, attempt: int, offset: int = 0
) -> AttemptOutput:
    """Read an attempt's output: from its spawner while it runs, and from the log afterwards."""
    run = await find_run(call, run_id)
    location = await call.ask(FindOutput(run_id=run.id, step=step, attempt=attempt), run.workspace)
    if location.node:
        query = ReadOutput(run_id=run.id, step=step, attempt=attempt, offset=offset)
        piece = await call.ask(query, run.workspace, location.node)
        return AttemptOutput(piece.data, piece.next_offset)
    if not location.kept:
        return AttemptOutput(b"")
    stored = await call.platform.blobs.read(run.workspace, location.kept.content)
    return AttemptOutput(location.kept.since(offset, stored))


async def download_artifact(call: Call, run_id: str, name: str) -> Response:
    """Stream the artifact that a run has under this name."""
    run = await find_run(call, run_id)
    artifacts = (await call.ask(GetRun(run_id=run.id), run.workspace)).artifacts
    if name not in artifacts:
        raise NotFound(f"The run has no artifact {name!r}.{did_you_mean(name, artifacts)}")
    return await stream_blob(call, run.workspace, str(artifacts[name].blob))
