import asyncio

from relay.agents import callbacks
from relay.agents.callbacks import CallbackQueue, close_queues


async def test_a_callback_that_fails_or_meets_a_cancellation_still_gets_the_rest(caplog):
    got = []

    async def callback(value):
        got.append(value)
        if value == "cancelled":
            (future := asyncio.Future()).cancel()
            await future
        assert value != "wrong"

    subscriber = CallbackQueue(callback)
    for value in ("wrong", "cancelled", "right"):
        subscriber.put(value)
    await subscriber.drain()
    assert got == ["wrong", "cancelled", "right"]
    assert len(caplog.records) == 2


async def test_a_callback_may_wait_for_what_waits_for_it():
    done = []

    async def callback(value):
        await asyncio.create_task(subscriber.drain())
        done.append(value)

    subscriber = CallbackQueue(callback)
    subscriber.put(1)
    await subscriber.drain()
    assert done == [1]


async def test_at_the_end_a_callback_that_never_returns_is_stopped(monkeypatch):
    monkeypatch.setattr(callbacks, "LAST_CALLS_SECONDS", 0.01)
    began = []

    async def callback(value):
        began.append(value)
        await asyncio.Event().wait()

    subscriber = CallbackQueue(callback)
    subscriber.put(1)
    subscriber.put(2)
    await close_queues(subscriber)
    await subscriber.drain()
    assert began == [1]
