"""Signing in and out."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from relay_gateway.calls import DEFAULT_WORKSPACE
from relay_gateway.console.passes import LIFETIMES, Passes
from relay_gateway.console.paths import ROOT
from relay_gateway.console.rendering import render
from relay_gateway.console.visit import posted_form
from relay_proto.errors import Unauthenticated


async def admit(request: Request) -> None:
    """The cookie is read here alone, so it opens nothing outside the console."""
    if not (session := await _session(request)):
        raise Unauthenticated("You are not signed in. Run `relay ui` for a link.")
    request.scope["auth"] = "owner"
    request.state.form_token = _passes(request).form_token(session)


async def sign_in(request: Request) -> Response:
    passes, asked = _passes(request), request.query_params
    response = _to_runs(asked.get("workspace"))
    is_good = await passes.spend("link", asked.get("code", ""))
    if await _session(request):  # A new session would spoil the forms in its other tabs.
        return response
    if not is_good:
        raise Unauthenticated("This link has been used, or has expired. Run `relay ui` again.")
    response.set_cookie(
        passes.cookie,
        (await passes.issue("session"))[0],
        max_age=int(LIFETIMES["session"].total_seconds()),
        path=ROOT,
        secure=request.headers.get("x-forwarded-proto", request.url.scheme) == "https",
        httponly=True,
        samesite="lax",
    )
    return response


async def sign_out(request: Request) -> Response:
    await posted_form(request)
    passes = _passes(request)
    await passes.spend("session", request.cookies[passes.cookie])
    response = render("notice.html", heading="Signed out", text="Run `relay ui` to come back.")
    response.delete_cookie(passes.cookie, path=ROOT)
    return response


async def home(request: Request) -> Response:
    return _to_runs(request.path_params.get("workspace"))


async def _session(request: Request) -> str | None:
    passes = _passes(request)
    session = request.cookies.get(passes.cookie)
    return session if session and await passes.is_session(session) else None


def _passes(request: Request) -> Passes:
    passes: Passes = request.app.state.passes
    return passes


def _to_runs(workspace: str | None) -> Response:
    return RedirectResponse(f"{ROOT}/{quote(workspace or DEFAULT_WORKSPACE, safe='')}/runs", 303)
