"""What a page shows only in part. A browser saves these, and never renders them."""

from pathlib import PurePosixPath
from urllib.parse import quote

from starlette.responses import Response

from relay_gateway.agents.terminal_routes import read_output
from relay_gateway.console.forms import checked
from relay_gateway.console.page import Page
from relay_gateway.console.visit import PageRequest
from relay_gateway.planrelay.routes import export_contract
from relay_gateway.runs.outputs import attempt_output
from relay_gateway.workspaces.blob_routes import get_blob
from relay_proto.fields import Text
from relay_proto.model import Model, Sha256
from relay_proto.planrelay.views import ExportFormat


class _Blob(Model):
    sha256: Sha256
    name: Text = "value.json"


class _Attempt(Model):
    step: Text
    attempt: int


class _Export(Model):
    format: ExportFormat = "markdown"


async def _blob(visit: PageRequest) -> Response:
    blob = checked(_Blob, {**visit.request.query_params, "sha256": visit.named("sha256")})
    return _saved_as(blob.name, await get_blob(blob.sha256, visit))


async def _step_output(visit: PageRequest) -> Response:
    wanted = visit.asked(_Attempt)
    output = await attempt_output(visit.named("id"), visit, wanted.step, wanted.attempt)
    return _saved_as(f"{wanted.step}-{wanted.attempt}.log", output)


async def _agent_output(visit: PageRequest) -> Response:
    return _saved_as(f"{visit.named('id')}.log", await read_output(visit.named("id"), visit))


async def _contract(visit: PageRequest) -> Response:
    format = visit.asked(_Export).format
    name = "contract.json" if format == "json" else "contract.md"
    return _saved_as(name, await export_contract(visit.named("id"), visit, format))


def _saved_as(path: str, response: Response) -> Response:
    name = quote(PurePosixPath(path).name, safe="")
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{name}"
    return response


PAGES = (
    Page("blobs/{sha256}", _blob),
    Page("runs/{id}/output", _step_output),
    Page("agents/{id}/output", _agent_output),
    Page("relays/{id}/contract", _contract),
)
