"""Runs blocking calls in threads, so they neither stall the event loop nor are left half done."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def run_in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Run `call` in a new thread. These calls wait long, and in a pool would hold up others."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)


async def run_to_completion(call: Callable[[], T]) -> T:
    """Run `call` in a thread, and hold back any cancellation until the call is over."""
    outcome = run_in_thread(call)
    cancellation: asyncio.CancelledError | None = None
    while not outcome.done():
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from outcome.exception()
    return outcome.result()
