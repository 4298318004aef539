"""The long poll that tells an open page when to draw itself again."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field
from starlette.responses import JSONResponse, Response

from relay_gateway.console.page import Page
from relay_gateway.console.visit import PageRequest
from relay_gateway.parameters import Patience
from relay_platform.tasks import wait_for_signal
from relay_proto.errors import Lagging
from relay_proto.fields import Text
from relay_proto.model import Model


class Watch(Model):
    after: Annotated[int, Field(ge=0, lt=2**63)]
    wait: Patience
    stream: Text | None = None
    """With none, the whole workspace."""


async def wait_for_change(visit: PageRequest) -> Response:
    watch = visit.asked(Watch)
    visit.require_open((watch.stream or visit.workspace).rpartition("/")[2])
    with visit.gateway.watch.signal(watch.stream or visit.workspace) as grown:
        if not await _has_grown(visit, watch):
            await wait_for_signal(grown, watch.wait)
    with suppress(Lagging):
        await visit.until_projected()
        return JSONResponse({"lagging": False})
    return JSONResponse({"lagging": True})


async def _has_grown(visit: PageRequest, watch: Watch) -> bool:
    column = "stream" if watch.stream else "workspace"
    query = f"SELECT true FROM events WHERE position > $1 AND {column} = $2 LIMIT 1"
    watched = watch.stream or visit.workspace
    return bool(await visit.platform.database.fetchval(query, watch.after, watched))


PAGE = Page("changes", wait_for_change)
