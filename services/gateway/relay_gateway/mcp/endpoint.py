"""The ASGI endpoint at `/mcp`.

The MCP library takes a second and much memory to load, so it is imported only when the first
request arrives.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from relay_gateway.calls import Call
from relay_platform.tasks import BackgroundTasks

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager


class McpEndpoint:
    """Passes a request to the server for seats, or to the server for everyone else.

    There are two servers because an MCP server has only one text of instructions.
    """

    def __init__(self) -> None:
        self._apps: dict[bool, asyncio.Future[ASGIApp]] = {}
        """The two servers, by whether each is for seats."""
        self._tasks = BackgroundTasks()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(Request(scope))
        if call.member and not call.is_owner:
            raise call.forbidden()
        for_seats = call.seat is not None
        if for_seats not in self._apps:
            self._apps[for_seats] = asyncio.get_running_loop().create_future()
            self._tasks.start(self._serve(for_seats))
        # Shielded, so that a request that is cancelled does not cancel the future for all others.
        app = await asyncio.shield(self._apps[for_seats])
        await app(scope, receive, send)

    async def _serve(self, for_seats: bool) -> None:
        create_session_manager = await asyncio.to_thread(_import_server)
        manager = create_session_manager(for_seats)
        async with manager.run():
            self._apps[for_seats].set_result(manager.handle_request)
            await asyncio.Future()  # The manager must run for as long as the gateway does.


def _import_server() -> "Callable[[bool], StreamableHTTPSessionManager]":
    from relay_gateway.mcp.server import create_session_manager

    return create_session_manager
