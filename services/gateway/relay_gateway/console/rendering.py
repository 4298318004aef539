"""The Jinja environment that renders the console's templates. It escapes every value."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from relay.runs import narration
from relay_gateway.console import formatting, paths
from relay_proto.errors import RelayError

_ERROR_HEADINGS = {401: "Sign in", 403: "Refused", 404: "Not found", 503: "Relay is not answering"}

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
    "count": formatting.format_count,
    "dollars": formatting.format_dollars,
    "duration": formatting.format_duration,
    "failed_and_skipped": narration.describe_failed_and_skipped,
    "pretty": formatting.format_json,
    "size": formatting.format_size,
}


def render(template: str, status: int = 200, **context: Any) -> Response:
    """Render a template as an HTML response."""
    html = _templates.get_template(template).render(context)
    # JSON from outside may hold lone surrogates, which UTF-8 cannot encode.
    return HTMLResponse(html.encode(errors="replace"), status)


def error_page(request: Request, error: RelayError) -> Response:
    """Render a page that explains an error."""
    workspace = request.path_params.get("workspace")
    home = f"{paths.ROOT}/{workspace}" if workspace else paths.ROOT
    return render(
        "notice.html",
        error.status,
        heading=_ERROR_HEADINGS.get(error.status, "That did not work"),
        text=error.message,
        faults=error.faults,
        home=None if error.status == 401 else home,
    )
