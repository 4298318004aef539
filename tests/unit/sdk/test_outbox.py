"""Which sends share a request."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from relay.messages.client import Outbox


async def test_a_send_from_another_thread_stays_out_of_this_loops_batch():
    async def call(answer, method, path, body):
        return path, body

    outbox = Outbox(SimpleNamespace(call=call))
    here = asyncio.create_task(outbox.send({"text": "here"}))
    await asyncio.sleep(0)  # Its batch is open until this loop's next turn.
    with ThreadPoolExecutor() as thread:
        there = thread.submit(asyncio.run, outbox.send({"text": "there"})).result()

    assert there == ("/v1/messages", {"text": "there"})
    assert await here == ("/v1/messages", {"text": "here"})
