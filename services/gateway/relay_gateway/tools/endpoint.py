"""`/mcp`. Its library takes a second and much memory to load, so that waits for the first agent."""

import asyncio
from importlib import import_module

from starlette.types import ASGIApp, Receive, Scope, Send

from relay_platform.tasks import Tasks


class McpEndpoint:
    def __init__(self) -> None:
        self._app: asyncio.Future[ASGIApp] | None = None
        self._tasks = Tasks()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._app:
            self._app = asyncio.get_running_loop().create_future()
            self._tasks.start(self._serve(self._app))
        await (await asyncio.shield(self._app))(scope, receive, send)

    async def _serve(self, app: asyncio.Future[ASGIApp]) -> None:
        server = await asyncio.to_thread(import_module, "relay_gateway.tools.server")
        manager = server.session_manager()
        async with manager.run():
            app.set_result(manager.handle_request)
            await asyncio.Future()
