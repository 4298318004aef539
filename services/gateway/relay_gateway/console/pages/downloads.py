"""Downloads of what a page shows only in part: blobs, output and contracts.

A browser saves these as files, and never renders them.
"""

from pathlib import PurePosixPath
from urllib.parse import quote

from starlette.responses import Response

from relay_gateway.agents.actions import read_output
from relay_gateway.console.forms import validate_form
from relay_gateway.console.page import Page, PageRequest
from relay_gateway.planrelay.queries import export_contract, find_relay
from relay_gateway.responses import bytes_response
from relay_gateway.runs.outputs import read_attempt_output
from relay_gateway.workspaces.actions import download_blob
from relay_proto.fields import Text
from relay_proto.model import Model, Sha256
from relay_proto.planrelay.views import ExportFormat


class _BlobQuery(Model):
    sha256: Sha256
    name: Text = "value.json"


class _AttemptQuery(Model):
    step: Text
    attempt: int


class _ContractQuery(Model):
    format: ExportFormat = "markdown"


async def _download_blob(request: PageRequest) -> Response:
    fields = {**request.http_request.query_params, "sha256": request.path_parameter("sha256")}
    query = validate_form(_BlobQuery, fields)
    return _as_attachment(query.name, await download_blob(request, query.sha256))


async def _download_attempt_output(request: PageRequest) -> Response:
    query = request.parse_query(_AttemptQuery)
    run_id = request.path_parameter("id")
    output = await read_attempt_output(request, run_id, query.step, query.attempt)
    return _as_attachment(f"{query.step}-{query.attempt}.log", bytes_response(output.data))


async def _download_agent_output(request: PageRequest) -> Response:
    agent_id = request.path_parameter("id")
    return _as_attachment(f"{agent_id}.log", bytes_response(await read_output(request, agent_id)))


async def _download_contract(request: PageRequest) -> Response:
    format = request.parse_query(_ContractQuery).format
    access = await find_relay(request, request.path_parameter("id"))
    name = "contract.json" if format == "json" else "contract.md"
    return _as_attachment(name, await export_contract(request, access, format))


def _as_attachment(path: str, response: Response) -> Response:
    name = quote(PurePosixPath(path).name, safe="")
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{name}"
    return response


PAGES = (
    Page("blobs/{sha256}", _download_blob),
    Page("runs/{id}/output", _download_attempt_output),
    Page("agents/{id}/output", _download_agent_output),
    Page("relays/{id}/contract", _download_contract),
)
