"""What every request to the console passes: the session, and the headers that confine a page."""

from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from relay_gateway.console import changes, sessions
from relay_gateway.console.pages import (
    agents,
    downloads,
    events,
    messages,
    new_relay,
    relays,
    run,
    runs,
    start,
)
from relay_gateway.console.paths import ROOT, SIGN_IN, SIGN_OUT, STATIC
from relay_gateway.console.rendering import error_page
from relay_platform.bus.client import as_relay_error
from relay_proto.errors import NotFound

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # Under `no-referrer`, a form would be sent with `Origin: null`, which the guard refuses.
    "Referrer-Policy": "same-origin",
}
_PAGES = (
    *(runs.PAGE, run.PAGE, start.PAGE, agents.LIST, agents.PAGE, messages.PAGE),
    *(relays.LIST, new_relay.PAGE, relays.PAGE, events.LOG, events.TRIGGERS),
)
_router = Router(
    [
        Mount(STATIC, StaticFiles(directory=Path(__file__).with_name("static"))),
        Route(SIGN_IN, sessions.sign_in),
        Route(SIGN_OUT, sessions.sign_out, methods=["POST"]),
        Route(ROOT, sessions.home),
        Route(ROOT + "/{workspace}", sessions.home),
        *(page.route() for page in (*_PAGES, changes.PAGE, *downloads.PAGES)),
    ]
)


async def console(scope: Scope, receive: Receive, send: Send) -> None:
    request, is_static = Request(scope), scope["path"].startswith(f"{STATIC}/")
    scope.pop("starlette.exception_handlers", None)  # The API's, which answer in JSON.

    async def confined(message: Message) -> None:
        if message["type"] == "http.response.start":
            caching = {"Cache-Control": "no-cache" if is_static else "no-store"}
            MutableHeaders(scope=message).update(HEADERS | caching)
        await send(message)

    try:
        if not (is_static or scope["path"] == SIGN_IN):
            await sessions.admit(request)
        await _router(scope, receive, confined)
    except HTTPException:
        await error_page(request, NotFound("There is no such page."))(scope, receive, confined)
    except Exception as error:
        await error_page(request, as_relay_error(error))(scope, receive, confined)
