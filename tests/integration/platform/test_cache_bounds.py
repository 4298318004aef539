"""The memory that a runtime keeps does not grow with the size of the values that it has seen."""

import gc
import json
import tracemalloc

import pytest

from relay_platform.log import state_cache
from relay_proto.content import Content
from relay_proto.streams import Stream
from relay_proto.subjects import CommitHint
from tests.integration.platform.toys import (
    WORKSPACE,
    Needed,
    Noted,
    Tallies,
    record,
    runtime_on,
)

MB = 10**6
STREAMS = [Stream("tally", f"large-{number}", WORKSPACE) for number in range(40)]


class Notes(Tallies):
    """Keeps its last note in its state, as a run keeps its handoffs."""

    def evolve(self, state, event, at):
        state = super().evolve(state, event, at)
        if isinstance(event, Noted):
            state.note = event
        return state


@pytest.fixture
def kept_mb():
    """Gives the megabytes that have been allocated since the test began, and are still held."""
    tracemalloc.start()
    yield lambda: (gc.collect(), tracemalloc.get_traced_memory()[0] / MB)[1]
    tracemalloc.stop()


def megabyte(stream):
    return Content.of(json.dumps(stream.id.ljust(MB)).encode())


async def end(runtime, stream):
    await record(runtime, stream, Needed(closed=True))
    runtime.on_commit(CommitHint(versions={stream.key: 2}, resting=[stream.key]))


async def test_ended_streams_do_not_keep_the_blobs_that_their_events_brought(platform, kept_mb):
    runtime = runtime_on(platform, Notes())
    for stream in STREAMS:
        await record(runtime, stream, Noted(content=megabyte(stream)))
        await end(runtime, stream)
    assert kept_mb() < 10


async def test_nor_the_blobs_that_a_rule_has_read(platform, kept_mb):
    runtime = runtime_on(platform, Notes())
    for stream in STREAMS:
        await platform.blobs.put(WORKSPACE, [content := megabyte(stream)])
        await record(runtime, stream, Noted(content=content.detached()))
        await end(runtime, stream)
        assert await runtime.read(stream, lambda state: len(state.note.content.value)) == MB
    assert kept_mb() < 30  # The cache of blobs has 17 of them.


async def test_open_streams_are_dropped_by_size_once_they_are_not_in_use(
    platform, kept_mb, monkeypatch
):
    monkeypatch.setattr(state_cache, "CACHED_BYTES", 2 * MB)
    monkeypatch.setattr(state_cache, "IN_USE_SECONDS", 0)
    runtime = runtime_on(platform, Notes())
    for stream in STREAMS:
        await record(runtime, stream, Noted(value=stream.id.ljust(MB // 5)))
    assert kept_mb() < 5


async def test_streams_in_use_stay_cached_whatever_their_size(platform, monkeypatch):
    monkeypatch.setattr(state_cache, "CACHED_BYTES", 1)
    runtime = runtime_on(platform, decider := Notes())
    for stream in STREAMS[:2] * 3:
        await record(runtime, stream, Noted())
    assert decider.evolved == 6
