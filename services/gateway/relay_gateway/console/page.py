"""A page shows something, and its forms are sent to its own address."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from relay_gateway.calls import refusal_of
from relay_gateway.console.paths import ROOT
from relay_gateway.console.visit import PageRequest, posted_form
from relay_platform.bus.client import as_relay_error
from relay_platform.outages import OUTAGE_ERRORS
from relay_proto.errors import InvalidRequest, RelayError

Action = Callable[[PageRequest], Awaitable[Response | None]]
"""With no response, the browser goes back to the page."""


@dataclass(frozen=True)
class Page:
    path: str
    show: Callable[[PageRequest], Awaitable[Response]]
    actions: Mapping[str, Action] = field(default_factory=dict)

    def route(self) -> Route:
        methods = ["GET", "POST"] if self.actions else ["GET"]
        return Route(f"{ROOT}/{{workspace}}/{self.path}", self._answer, methods=methods)

    async def _answer(self, request: Request) -> Response:
        visit = PageRequest(
            request, await posted_form(request) if request.method == "POST" else None
        )
        await visit.require_whole_workspace()
        visit.seen = await visit.projected()
        if visit.posted:
            try:
                return await self._act(visit)
            except (RelayError, *OUTAGE_ERRORS) as error:
                visit.refusal = as_relay_error(error)
                if isinstance(
                    error, OUTAGE_ERRORS
                ):  # It may have counted, so a resend is a repeat.
                    visit.key = visit.posted.get("_key", visit.key)
        return await self.show(visit)

    async def _act(self, visit: PageRequest) -> Response:
        if not visit.is_owner:
            raise refusal_of(visit)
        if not (action := self.actions.get(visit.posted.get("_do", visit.sent.action))):
            raise InvalidRequest("This page has no such form. Load it again.")
        response = await action(visit) or go_to(visit.here())
        with suppress(*OUTAGE_ERRORS):  # It is done. The next page catches up by itself.
            await visit.until_projected()
        return response


def go_to(url: str) -> Response:
    return RedirectResponse(url, 303)
