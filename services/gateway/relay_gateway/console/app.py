"""The console's ASGI app: it checks the session, routes to a page, and adds security headers."""

from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from relay_gateway.console import sessions
from relay_gateway.console.pages import (
    agents,
    changes,
    downloads,
    events,
    messages,
    new_relay,
    relays,
    run,
    runs,
)
from relay_gateway.console.paths import ROOT, SIGN_IN, SIGN_OUT, STATIC
from relay_gateway.console.rendering import error_page
from relay_platform.bus.client import as_relay_error
from relay_proto.errors import NotFound

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # Under `no-referrer`, a form would be sent with `Origin: null`, which the guard refuses.
    "Referrer-Policy": "same-origin",
}
_PAGES = (
    *runs.PAGES,
    *run.PAGES,
    *agents.PAGES,
    *messages.PAGES,
    *new_relay.PAGES,  # Before `relays`, whose `relays/{id}` would match `relays/new`.
    *relays.PAGES,
    *events.PAGES,
    *changes.PAGES,
    *downloads.PAGES,
)
_router = Router(
    [
        Mount(STATIC, StaticFiles(directory=Path(__file__).with_name("static"))),
        Route(SIGN_IN, sessions.sign_in),
        Route(SIGN_OUT, sessions.sign_out, methods=["POST"]),
        Route(ROOT, sessions.home),
        Route(ROOT + "/{workspace}", sessions.home),
        *(page.route() for page in _PAGES),
    ]
)


async def serve_console(scope: Scope, receive: Receive, send: Send) -> None:
    """Answer one request under `/ui`. An error is shown as a page."""
    request = Request(scope)
    is_static = scope["path"].startswith(f"{STATIC}/")
    scope.pop("starlette.exception_handlers", None)  # These are the API's, which answer in JSON.

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            caching = {"Cache-Control": "no-cache" if is_static else "no-store"}
            MutableHeaders(scope=message).update(SECURITY_HEADERS | caching)
        await send(message)

    try:
        if not (is_static or scope["path"] == SIGN_IN):
            await sessions.authenticate(request)
        await _router(scope, receive, send_with_headers)
    except HTTPException:
        response = error_page(request, NotFound("There is no such page."))
        await response(scope, receive, send_with_headers)
    except Exception as error:
        response = error_page(request, as_relay_error(error))
        await response(scope, receive, send_with_headers)
