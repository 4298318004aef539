"""The two ways into the console: the API route that issues a sign-in link, and `/ui` itself.

The console's app is imported on the first visit, so that an idle gateway carries no templates.
"""

import asyncio

from fastapi import APIRouter
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from relay_gateway.console.passes import PassStore
from relay_gateway.console.paths import ROOT, SIGN_IN
from relay_gateway.parameters import ViewerCall
from relay_proto.stack import ConsoleLink

console_link_router = APIRouter(prefix="/v1", tags=["operations"])


@console_link_router.post("/console-links", status_code=201)
async def create_console_link(call: ViewerCall) -> ConsoleLink:
    """Create a link that signs one browser in to the console. Each request makes a new link."""
    passes: PassStore = call.http_request.app.state.passes
    code, expires_at = await passes.issue("link", call.member.stream if call.member else None)
    url = f"{call.base_url}{SIGN_IN}?workspace={call.workspace}&code={code}"
    return ConsoleLink(url=url, expires_at=expires_at)


def console_routes() -> list[Route]:
    """Return the routes that pass `/ui`, and every path below it, to the console."""
    return [Route(path, _LazyConsole()) for path in (ROOT, ROOT + "/{below:path}")]


class _LazyConsole:
    def __init__(self) -> None:
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._app:
            self._app = await asyncio.to_thread(_import_app)
        await self._app(scope, receive, send)


def _import_app() -> ASGIApp:
    from relay_gateway.console.app import serve_console

    return serve_console
