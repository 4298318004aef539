"""`/mcp`. Its library takes a second and much memory to load, so that waits for the first agent."""

import asyncio
from importlib import import_module

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from relay_gateway.calls import Call, refusal_of
from relay_gateway.principals import SeatPrincipal
from relay_platform.tasks import BackgroundTasks


class McpEndpoint:
    """Seats have a server of their own, since a server has one introduction."""

    def __init__(self) -> None:
        self._apps: dict[bool, asyncio.Future[ASGIApp]] = {}
        self._tasks = BackgroundTasks()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (call := Call(Request(scope))).member and not call.is_owner:
            raise refusal_of(call)
        if (for_seats := isinstance(scope["auth"], SeatPrincipal)) not in self._apps:
            self._apps[for_seats] = asyncio.get_running_loop().create_future()
            self._tasks.start(self._serve(for_seats))
        await (await asyncio.shield(self._apps[for_seats]))(scope, receive, send)

    async def _serve(self, for_seats: bool) -> None:
        server = await asyncio.to_thread(import_module, "relay_gateway.mcp.server")
        manager = server.session_manager(for_seats)
        async with manager.run():
            self._apps[for_seats].set_result(manager.handle_request)
            await asyncio.Future()
