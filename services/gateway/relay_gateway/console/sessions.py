"""Signing in and out."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from relay_gateway.calls import Call
from relay_gateway.console.passes import LIFETIMES, PassStore
from relay_gateway.console.paths import ROOT
from relay_gateway.console.rendering import render
from relay_gateway.console.visit import posted_form
from relay_proto.errors import Unauthenticated
from relay_proto.workspaces.commands import DEFAULT_WORKSPACE


async def admit(request: Request) -> None:
    """The cookie is read here alone, so it opens nothing outside the console."""
    session = await _session(request)
    token = session and PassStore.token_of(session)
    who = await request.app.state.gateway.tokens.member(token) if token else "owner"
    if not (session and who):
        raise Unauthenticated("You are not signed in. Run `relay ui` for a link.")
    request.scope["auth"] = who
    request.state.form_token = _passes(request).form_token(session)


async def sign_in(request: Request) -> Response:
    passes, asked = _passes(request), request.query_params
    response = _to_runs(asked.get("workspace"))
    is_good = await passes.spend("link", code := asked.get("code", ""))
    token = passes.token_of(code) if is_good else None
    if (session := await _session(request)) and (not is_good or passes.token_of(session) == token):
        return response  # A new session would spoil the forms in its other tabs.
    if not is_good:
        raise Unauthenticated("This link has been used, or has expired. Run `relay ui` again.")
    response.set_cookie(
        passes.cookie,
        (await passes.issue("session", token))[0],
        max_age=int(LIFETIMES["session"].total_seconds()),
        path=ROOT,
        secure=_is_secure(request),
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
    return _to_runs(request.path_params.get("workspace") or Call(request).workspace)


def _is_secure(request: Request) -> bool:
    forwarded = request.headers.get("x-forwarded-proto")
    return forwarded == "https" or Call(request).base_url.startswith("https:")


async def _session(request: Request) -> str | None:
    passes = _passes(request)
    session = request.cookies.get(passes.cookie)
    return session if session and await passes.is_session(session) else None


def _passes(request: Request) -> PassStore:
    passes: PassStore = request.app.state.passes
    return passes


def _to_runs(workspace: str | None) -> Response:
    return RedirectResponse(f"{ROOT}/{quote(workspace or DEFAULT_WORKSPACE, safe='')}/runs", 303)
