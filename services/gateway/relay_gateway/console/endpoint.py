"""`/ui`. An idle gateway carries no templates, so they wait for the first visitor."""

import asyncio
from importlib import import_module

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from relay_gateway.console.paths import ROOT


class _Endpoint:
    def __init__(self) -> None:
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._app:
            module = await asyncio.to_thread(import_module, "relay_gateway.console.app")
            self._app = module.console
        await self._app(scope, receive, send)


def console_routes() -> list[Route]:
    return [Route(path, _Endpoint()) for path in (ROOT, ROOT + "/{below:path}")]
