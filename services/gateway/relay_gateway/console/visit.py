"""One request for a page: a `Call` that knows the page's address, and the form that was sent."""

import re
from collections.abc import Mapping
from hashlib import sha256
from hmac import compare_digest
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from relay_gateway.calls import Call
from relay_gateway.console.forms import Form, checked
from relay_gateway.console.paths import ROOT
from relay_gateway.console.rendering import render
from relay_gateway.runs.queries import workspaces
from relay_proto.errors import Forbidden, NotFound, RelayError
from relay_proto.model import SLUG_PATTERN
from relay_proto.streams import Stream, new_id

ModelT = TypeVar("ModelT", bound=BaseModel)


class PageRequest(Call):
    def __init__(self, request: Request, posted: QueryParams | None = None) -> None:
        """Each page gives its forms a new key, so the same form sent twice counts once."""
        sent = f"{request.url.path}?{posted}".encode()
        super().__init__(request, id=sha256(sent).hexdigest() if posted else None)
        self.workspace = request.path_params["workspace"]
        if not re.fullmatch(SLUG_PATTERN, self.workspace):
            raise NotFound("There is no such page.")
        self.require_open(self.workspace)
        self.posted = posted or QueryParams()
        self.refusal: RelayError | None = None
        self.seen = 0
        """The page shows all that is in the log up to here, and perhaps more."""
        self.key, self.form_token = new_id(), request.state.form_token

    def named(self, parameter: str) -> str:
        return str(self.request.path_params[parameter])

    def asked(self, kind: type[ModelT]) -> ModelT:
        """The query string. A blank filter is no filter."""
        return checked(kind, {k: v for k, v in self.request.query_params.items() if v})

    def require_here(self, stream: Stream) -> None:
        """The owner's ids resolve in any workspace, but a page's links stay in its own."""
        if stream.workspace != self.workspace:
            raise NotFound(f"That {stream.category} is in the workspace {stream.workspace!r}.")

    def url(self, *parts: str, **query: Any) -> str:
        """Of a page in this workspace."""
        return _with_query("/".join([ROOT, self.workspace, *parts]), query)

    def here(self, **changes: Any) -> str:
        """This page, with other parameters. None drops one."""
        return _with_query(self.request.url.path, {**self.request.query_params, **changes})

    def form(self, action: str, subject: str = "") -> Form:
        """As it was typed, if it is the one that was sent."""
        form = Form(action, f"{action}-{subject}" if subject else action)
        return self.sent if self.posted.get("_form") == form.id else form

    @property
    def sent(self) -> Form:
        action, _, _ = (id := self.posted.get("_form", "")).partition("-")
        return Form(action, id, self.posted, self.refusal.faults if self.refusal else ())

    async def show(self, template: str, **context: Any) -> Response:
        names = await workspaces(self.platform.database) if self.owns_the_stack else []
        status = self.refusal.status if self.refusal else 200
        return render(template, status, visit=self, workspaces=names, **context)


async def posted_form(request: Request) -> QueryParams:
    form = QueryParams(await request.body())
    if not compare_digest(form.get("_token", "").encode(), request.state.form_token.encode()):
        raise Forbidden("This form is not from this session. Load the page again, and resend it.")
    return form


def _with_query(path: str, query: Mapping[str, Any]) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path
