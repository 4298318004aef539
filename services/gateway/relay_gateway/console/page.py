"""What a console page is, and the request that its functions get.

A GET shows the page. Its forms are posted to the page's own address: a form that succeeds redirects
the browser, and a form that is refused shows the page again, with what was typed and the faults.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from hmac import compare_digest
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from relay_gateway.calls import Call
from relay_gateway.console.forms import Form, validate_form
from relay_gateway.console.paths import ROOT
from relay_gateway.console.rendering import render
from relay_gateway.workspaces.actions import workspace_names
from relay_platform.bus.client import as_relay_error
from relay_platform.outages import OUTAGE_ERRORS
from relay_proto.errors import Forbidden, InvalidRequest, NotFound, RelayError
from relay_proto.model import SLUG_PATTERN
from relay_proto.streams import Stream, new_id

ModelT = TypeVar("ModelT", bound=BaseModel)


class PageRequest(Call):
    """A call that knows the page's address and the posted form. Templates get it as `request`."""

    def __init__(self, http_request: Request, posted: QueryParams | None = None) -> None:
        # A form's idempotency key is a hash of its fields. One of those is `_key`, which is new on
        # each page, so a form that is sent twice counts once, and one from a new page counts again.
        form_digest = sha256(f"{http_request.url.path}?{posted}".encode()).hexdigest()
        super().__init__(http_request, id=form_digest if posted else None)
        self.workspace = http_request.path_params["workspace"]
        if not re.fullmatch(SLUG_PATTERN, self.workspace):
            raise NotFound("There is no such page.")
        self.require_access_to(self.workspace)
        self.posted = posted or QueryParams()
        self.refusal: RelayError | None = None
        """Why the posted form was refused."""
        self.shown_position = 0
        """The page shows all that is in the log up to this position, and perhaps more."""
        self.form_key = new_id()
        self.form_token: str = http_request.state.form_token

    def path_parameter(self, name: str) -> str:
        """Return a part of the page's path, such as `id`."""
        return str(self.http_request.path_params[name])

    def parse_query(self, model: type[ModelT]) -> ModelT:
        """Read the query string as `model`. A blank parameter counts as absent."""
        parameters = self.http_request.query_params
        return validate_form(model, {name: value for name, value in parameters.items() if value})

    def require_in_workspace(self, stream: Stream) -> None:
        """Refuse a stream of another workspace.

        The stack's owner finds an id in any workspace, but a page's links stay in its own.
        """
        if stream.workspace != self.workspace:
            raise NotFound(f"That {stream.category} is in the workspace {stream.workspace!r}.")

    def url(self, *parts: str, **query: Any) -> str:
        """Return the URL of a page in this workspace."""
        return _with_query("/".join([ROOT, self.workspace, *parts]), query)

    def url_with(self, **changes: Any) -> str:
        """Return this page's URL with some parameters changed. None drops a parameter."""
        query = {**self.http_request.query_params, **changes}
        return _with_query(self.http_request.url.path, query)

    def form(self, action: str, subject: str = "") -> Form:
        """Return a form to show: blank, or as it was typed if it is the form that was posted.

        `subject` tells apart several forms for one action.
        """
        id = f"{action}-{subject}" if subject else action
        return self.posted_form if self.posted.get("_form") == id else Form(action, id)

    @property
    def posted_form(self) -> Form:
        """The form that was posted, with the faults for which it was refused."""
        id = self.posted.get("_form", "")
        action = id.partition("-")[0]
        return Form(action, id, self.posted, self.refusal.faults if self.refusal else ())

    async def render(self, template: str, **context: Any) -> Response:
        """Render a template that extends `page.html`."""
        database = self.platform.database
        return render(
            template,
            self.refusal.status if self.refusal else 200,
            request=self,
            workspaces=await workspace_names(database) if self.is_stack_owner else [],
            **context,
        )


FormHandler = Callable[[PageRequest], Awaitable[Response | None]]
"""Handles a posted form. If it returns no response, the browser goes back to the page."""


@dataclass(frozen=True)
class Page:
    """A path below `/ui/<workspace>/`, the function that shows it, and its forms' handlers."""

    path: str
    show: Callable[[PageRequest], Awaitable[Response]]
    handlers: Mapping[str, FormHandler] = field(default_factory=dict)
    """By the form's action. A button can choose another handler, with a value for `_do`."""

    def route(self) -> Route:
        """Return the route that serves this page."""
        methods = ["GET", "POST"] if self.handlers else ["GET"]
        return Route(f"{ROOT}/{{workspace}}/{self.path}", self._respond, methods=methods)

    async def _respond(self, http_request: Request) -> Response:
        posted = await read_posted_form(http_request) if http_request.method == "POST" else None
        request = PageRequest(http_request, posted)
        await request.require_whole_workspace()
        request.shown_position = await request.projected_position()
        if request.posted:
            try:
                return await self._handle_form(request)
            except (RelayError, *OUTAGE_ERRORS) as error:
                request.refusal = as_relay_error(error)
                if isinstance(error, OUTAGE_ERRORS):
                    # The form may have counted. With the same key, sending it again is a repeat.
                    request.form_key = request.posted.get("_key", request.form_key)
        return await self.show(request)

    async def _handle_form(self, request: PageRequest) -> Response:
        if not request.is_owner:
            raise request.forbidden()
        handler = self.handlers.get(request.posted.get("_do", request.posted_form.action))
        if not handler:
            raise InvalidRequest("This page has no such form. Load it again.")
        response = await handler(request) or redirect_to(request.url_with())
        with suppress(
            *OUTAGE_ERRORS
        ):  # The form has been handled. The next page catches up by itself.
            await request.wait_until_projected()
        return response


async def read_posted_form(request: Request) -> QueryParams:
    """Read a posted form, and refuse it unless it has the session's CSRF token."""
    form = QueryParams(await request.body())
    if not compare_digest(form.get("_token", "").encode(), request.state.form_token.encode()):
        raise Forbidden("This form is not from this session. Load the page again, and resend it.")
    return form


def redirect_to(url: str) -> Response:
    """Send the browser to a URL, which it then loads with GET."""
    return RedirectResponse(url, 303)


def _with_query(path: str, query: Mapping[str, Any]) -> str:
    parameters = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(parameters)}" if parameters else path
