"""Stopping gently: what signals ask for, and the HTTP requests that a stop waits for."""

import asyncio
import signal

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relay_proto.errors import Unavailable


def stopping() -> Unavailable:
    return Unavailable("The service is stopping. Try again.")


class StopSignals:
    """SIGTERM asks for a drain. SIGINT, or a second SIGTERM, leaves no time for one.

    SIGUSR1 asks for a drain with no time limit, for a sender that keeps the time itself.
    """

    def __init__(self) -> None:
        self.asked, self.urgent = asyncio.Event(), asyncio.Event()
        self.has_time_limit = True
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            asyncio.get_running_loop().add_signal_handler(number, self._hear, number)

    def _hear(self, number: signal.Signals) -> None:
        if number == signal.SIGUSR1:
            self.has_time_limit = False
        elif number == signal.SIGINT or self.asked.is_set():
            self.urgent.set()
        self.asked.set()


class OpenRequests:
    """Those that a service's app is answering. `turn_away` answers any that it will not finish."""

    def __init__(self, turn_away: ASGIApp) -> None:
        self._turn_away = turn_away
        self._count, self._closed = 0, False
        self._none_left = asyncio.Event()

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def noting(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        if self._closed:
            return await self._turn_away(scope, receive, send)
        self._count += 1
        try:
            await app(scope, receive, noting)
        except asyncio.CancelledError:
            if not answered:  # Uvicorn would answer 500, which no client repeats.
                await self._turn_away(scope, receive, send)
            raise
        finally:
            self._count -= 1
            if self._closed and not self._count:
                self._none_left.set()

    async def drain(self) -> None:
        self._closed = True
        if self._count:
            await self._none_left.wait()
