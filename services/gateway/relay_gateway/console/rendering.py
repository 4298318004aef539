"""The templates. All that goes into one is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from relay.runs import narration
from relay_gateway.console import formatting as wording
from relay_gateway.console import paths
from relay_proto.errors import RelayError

_HEADINGS = {401: "Sign in", 403: "Refused", 404: "Not found", 503: "Relay is not answering"}

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["paths"] = paths
_templates.filters |= {
    "cost": narration.format_cost,
    "count": wording.count,
    "dollars": wording.dollars,
    "duration": wording.duration,
    "failed_and_skipped": narration.describe_failed_and_skipped,
    "pretty": wording.pretty,
    "size": wording.size,
}


def render(template: str, status: int = 200, **context: Any) -> Response:
    html = _templates.get_template(template).render(context)
    # JSON from outside may hold lone surrogates.
    return HTMLResponse(html.encode(errors="replace"), status)


def error_page(request: Request, error: RelayError) -> Response:
    workspace = request.path_params.get("workspace")
    home = f"{paths.ROOT}/{workspace}" if workspace else paths.ROOT
    return render(
        "notice.html",
        error.status,
        heading=_HEADINGS.get(error.status, "That did not work"),
        text=error.message,
        faults=error.faults,
        home=None if error.status == 401 else home,
    )
