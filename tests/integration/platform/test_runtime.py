"""Load, decide, append: on a cache that may be cold, behind, or ahead of the log."""

import asyncio

import pytest

from relay_platform.log import state_cache
from relay_platform.outages import retry_on_outage
from relay_proto.errors import InvalidRequest, LimitExceeded
from relay_proto.subjects import CommitHint
from relay_proto.traces import traceparent_or_new
from tests.integration.platform.toys import (
    A,
    Add,
    Added,
    B,
    C,
    Needed,
    Noted,
    Tallies,
    add,
    column,
    eventually,
    origin,
    record,
    runtime_on,
    total,
)


async def test_a_refusal_by_one_stream_stores_nothing_in_the_other(runtime):
    await add(runtime, A, 5)

    with pytest.raises(InvalidRequest):
        await runtime.execute(origin(), Add(amount=-1), A, B)

    assert (await total(runtime, A), await total(runtime, B)) == (5, None)


async def test_a_conflict_on_one_stream_stores_nothing_in_the_other(runtime, other):
    await runtime.execute(origin(), Add(), A, B)
    await add(runtime_on(other), B, -1)

    with pytest.raises(InvalidRequest):
        await runtime.execute(origin(), Add(amount=-1), A, B)

    assert (await total(runtime, A), await total(runtime, B)) == (1, 0)


async def test_streams_may_be_named_in_any_order_and_twice(runtime):
    commands = [runtime.execute(origin(), Add(), *s) for s in [(A, B), (B, A), (A, B, A)] * 5]
    await asyncio.wait_for(asyncio.gather(*commands), 5)

    assert (await total(runtime, A), await total(runtime, B)) == (15, 15)


async def test_two_replicas_racing_never_overdraw_a_stream(runtime, other):
    async def take(replica, id):
        return await retry_on_outage(lambda: add(replica, A, -1, id=id), "taking")

    await add(runtime, A, 30)
    replicas = [runtime, runtime_on(other)] * 20
    takes = (take(replica, f"id-{n}") for n, replica in enumerate(replicas))
    results = await asyncio.gather(*takes, return_exceptions=True)

    assert sorted(left for left in results if isinstance(left, int)) == list(range(30))
    assert sum(isinstance(result, InvalidRequest) for result in results) == 10


async def test_a_stale_cache_neither_refuses_nor_answers(runtime, other):
    twin = runtime_on(other)
    await add(runtime, A, 1)

    await add(twin, A, 9)
    assert await add(runtime, A, -5) == 5
    await add(twin, A, 1)
    assert await add(runtime, A, times=0) == 6
    await add(twin, A, 1)
    assert await total(runtime, A) == 7


async def test_a_cold_cache_is_not_taken_for_an_empty_stream(runtime, other):
    await add(runtime, A, 4)

    assert await add(runtime_on(other), A, times=0) == 4


async def test_a_failed_append_drops_the_cached_state(platform):
    class Wordy(Tallies):
        def follow_up(self, state, command, events, now):
            return [Noted(value="x" * 300_000)] if events == [Added(amount=100)] else []

    runtime = runtime_on(platform, Wordy())
    await add(runtime, A, 1)
    with pytest.raises(LimitExceeded):
        await add(runtime, A, 100)

    assert await add(runtime, A, 1) == 2


async def test_a_caller_that_gives_up_leaves_the_state_right(runtime, platform):
    await add(runtime, A, 1)
    impatient = asyncio.create_task(add(runtime, A, 10, id="slow"))
    await asyncio.sleep(0)
    impatient.cancel()

    assert await add(runtime, A, 10, id="slow") == 11
    assert await total(runtime, A) == 11
    assert await platform.log.head() == 2


async def test_an_event_that_was_half_applied_is_not_applied_twice(runtime, other):
    class FailsOnce(Tallies):
        def evolve(self, state, event, at):
            state = super().evolve(state, event, at)
            if self.evolved == 2:
                raise MemoryError
            return state

    await add(runtime, A, times=3)
    reader = runtime_on(other, FailsOnce())
    with pytest.raises(MemoryError):
        await total(reader, A)

    assert await total(reader, A) == 3


async def test_what_follows_a_commit_runs_once_and_cannot_fail_it(platform):
    calls = []

    async def after_commit(stream, state, command, events):
        calls.append((stream, state.total, events))
        raise RuntimeError("a bug")

    runtime = runtime_on(platform, after_commit=after_commit)

    assert [await add(runtime, A, 2, id="once") for _ in range(2)] == [2, 2]
    assert calls == [(A, 2, [Added(amount=2)])]


async def test_an_event_has_its_commands_trace_or_else_its_streams(runtime, other, database):
    trace, passing = traceparent_or_new(), traceparent_or_new()
    await runtime.execute(origin(traceparent=trace), Add(times=2), A)
    await runtime.execute(origin(traceparent=passing), Add(times=0), A)
    await add(runtime, A)
    await add(runtime_on(other), A)

    assert await column(database, "SELECT traceparent FROM events") == [trace] * 4


async def test_an_event_with_no_valid_trace_starts_one(runtime, database):
    await record(runtime, A, Added())
    await record(runtime, B, Added(), traceparent="nonsense")

    traces = await column(database, "SELECT DISTINCT traceparent FROM events")
    assert len(traces) == 2
    assert [traceparent_or_new(trace) for trace in traces] == traces


async def test_readers_share_a_load_but_never_one_that_began_before_they_asked(
    platform, runtime, other, monkeypatch
):
    await add(runtime, A, 1)
    read_stream, loads, go_on = platform.log.read_stream, [], asyncio.Event()

    async def slowly(*args):
        loads.append(page := await read_stream(*args))
        await go_on.wait()
        return page

    monkeypatch.setattr(platform.log, "read_stream", slowly)
    early = asyncio.create_task(total(runtime, A))
    await eventually(lambda: loads)
    await add(runtime_on(other), A, 2)
    late = asyncio.gather(*(total(runtime, A) for _ in range(20)))
    await asyncio.sleep(0)
    go_on.set()

    assert (await early, await late, len(loads)) == (1, [3] * 20, 2)


async def test_only_the_streams_at_rest_that_were_last_used_stay_cached(
    platform, runtime, monkeypatch
):
    monkeypatch.setattr(state_cache, "CACHED_AT_REST", 2)
    for stream in (A, B, C):
        await add(runtime, stream, 1)
    versions = {stream.key: 1 for stream in (A, B, C)}
    runtime.on_commit(CommitHint(versions=versions, resting=[A.key, B.key]))
    await total(runtime, A)
    runtime.on_commit(CommitHint(versions={C.key: 1}, resting=[C.key]))
    read_stream, loaded = platform.log.read_stream, []

    async def noting(key, *args, **more):
        loaded.append(key)
        return await read_stream(key, *args, **more)

    monkeypatch.setattr(platform.log, "read_stream", noting)
    for stream in (A, B, C):
        assert await runtime.read(stream, bool, fresh=False)
    assert loaded == [B.key]


async def test_a_stream_that_had_ended_before_it_was_loaded_counts_as_at_rest(
    platform, runtime, monkeypatch
):
    monkeypatch.setattr(state_cache, "CACHED_AT_REST", 1)
    await add(runtime, C)
    for stream in (A, B):
        await record(runtime, stream, Needed(closed=True))
    reader = runtime_on(platform)
    cached = {stream: await reader.read(stream, lambda state: state) for stream in (C, A, B)}
    again = {s: await reader.read(s, lambda state: state, fresh=False) for s in (C, B, A)}
    assert {stream for stream in cached if cached[stream] is again[stream]} == {B, C}
