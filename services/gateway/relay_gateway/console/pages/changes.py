"""The long poll that tells an open page when to draw itself again. `static/live.js` calls it."""

from typing import Annotated

from pydantic import Field
from starlette.responses import JSONResponse, Response

from relay_gateway.console.page import Page, PageRequest
from relay_gateway.parameters import WaitSeconds
from relay_platform.tasks import wait_for_signal
from relay_proto.errors import Lagging
from relay_proto.fields import Text
from relay_proto.model import Model


class _ChangesQuery(Model):
    after: Annotated[int, Field(ge=0, lt=2**63)]
    """The position in the log that the page shows."""
    wait: WaitSeconds
    stream: Text | None = None
    """The key of the stream to watch. With none, the whole workspace is watched."""


async def wait_for_change(request: PageRequest) -> Response:
    """Answer once the log has grown or the time is up, and say whether the read models lag."""
    query = request.parse_query(_ChangesQuery)
    watched = query.stream or request.workspace
    request.require_access_to(watched.rpartition("/")[2])  # A key ends with its workspace.
    column = "stream" if query.stream else "workspace"
    with request.gateway.watch.signal(watched) as grown:
        has_grown = await request.platform.database.fetchval(
            f"SELECT true FROM events WHERE position > $1 AND {column} = $2 LIMIT 1",
            query.after,
            watched,
        )
        if not has_grown:
            await wait_for_signal(grown, query.wait)
    try:
        await request.wait_until_projected()
    except Lagging:
        return JSONResponse({"lagging": True})
    return JSONResponse({"lagging": False})


PAGES = (Page("changes", wait_for_change),)
