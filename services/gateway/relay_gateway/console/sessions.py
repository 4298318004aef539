"""Console sessions: signing in with a link, checking each request's cookie, and signing out."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from relay_gateway.calls import Call
from relay_gateway.console.page import read_posted_form, redirect_to
from relay_gateway.console.passes import LIFETIMES, PassStore
from relay_gateway.console.paths import ROOT
from relay_gateway.console.rendering import render
from relay_gateway.principals import Principal
from relay_proto.errors import Unauthenticated
from relay_proto.workspaces.commands import DEFAULT_WORKSPACE


async def authenticate(request: Request) -> None:
    """Set the request's principal from its session cookie, or raise `Unauthenticated`.

    The cookie is read here alone, so it opens nothing outside the console.
    """
    session = await _current_session(request)
    principal = await _principal_of(request, session) if session else None
    if not (session and principal):
        raise Unauthenticated("You are not signed in. Run `relay ui` for a link.")
    request.scope["auth"] = principal
    request.state.form_token = _passes(request).form_token(session)


async def sign_in(request: Request) -> Response:
    """Trade a link's code for a session cookie, and redirect to the workspace's runs."""
    passes = _passes(request)
    code = request.query_params.get("code", "")
    response = _redirect_to_runs(request.query_params.get("workspace"))
    is_valid = await passes.consume("link", code)
    token = passes.token_of(code) if is_valid else None
    session = await _current_session(request)
    if session and (not is_valid or passes.token_of(session) == token):
        return response  # A new session would spoil the forms in the browser's other tabs.
    if not is_valid:
        raise Unauthenticated("This link has been used, or has expired. Run `relay ui` again.")
    session, _ = await passes.issue("session", token)
    response.set_cookie(
        passes.cookie_name,
        session,
        max_age=int(LIFETIMES["session"].total_seconds()),
        path=ROOT,
        secure=_is_https(request),
        httponly=True,
        samesite="lax",
    )
    return response


async def sign_out(request: Request) -> Response:
    """End the session, also for any copy of its cookie."""
    await read_posted_form(request)  # This checks the CSRF token.
    passes = _passes(request)
    await passes.consume("session", request.cookies[passes.cookie_name])
    response = render("notice.html", heading="Signed out", text="Run `relay ui` to come back.")
    response.delete_cookie(passes.cookie_name, path=ROOT)
    return response


async def home(request: Request) -> Response:
    """Redirect to the runs of the workspace in the path, or else of the session's own."""
    return _redirect_to_runs(request.path_params.get("workspace") or Call(request).workspace)


async def _current_session(request: Request) -> str | None:
    passes = _passes(request)
    session = request.cookies.get(passes.cookie_name)
    return session if session and await passes.is_session(session) else None


async def _principal_of(request: Request, session: str) -> Principal | None:
    """Return whom a session stands for, or None if the token behind it has been revoked."""
    token = PassStore.token_of(session)
    if not token:
        return "owner"
    member: Principal | None = await request.app.state.gateway.authenticator.active_member(token)
    return member


def _is_https(request: Request) -> bool:
    forwarded = request.headers.get("x-forwarded-proto")
    return forwarded == "https" or Call(request).base_url.startswith("https:")


def _passes(request: Request) -> PassStore:
    passes: PassStore = request.app.state.passes
    return passes


def _redirect_to_runs(workspace: str | None) -> Response:
    return redirect_to(f"{ROOT}/{quote(workspace or DEFAULT_WORKSPACE, safe='')}/runs")
