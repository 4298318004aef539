"""The runs of a workspace, and what they cost."""

from datetime import UTC, datetime
from typing import get_args

from starlette.responses import Response

from relay_gateway.console.drawing import costs
from relay_gateway.console.page import Page
from relay_gateway.console.visit import Visit
from relay_gateway.parameters import Position
from relay_gateway.runs import queries as listings
from relay_proto.fields import Label
from relay_proto.model import Model
from relay_proto.runs.values import RunStatus

ROWS = 50


class Filter(Model):
    status: RunStatus | None = None
    flow: Label | None = None
    cursor: Position = None
    period: costs.Period = "week"


async def show(visit: Visit) -> Response:
    asked, now = visit.asked(Filter), datetime.now(UTC)
    database, workspace = visit.platform.database, visit.workspace
    by_hour = await listings.hourly_costs(database, workspace, costs.beginning(asked.period, now))
    return await visit.show(
        "runs.html",
        asked=asked,
        now=now,
        page=await listings.runs(database, workspace, asked.status, asked.flow, asked.cursor, ROWS),
        flows=await listings.flow_names(database, workspace),
        statuses=get_args(RunStatus),
        chart=costs.draw(by_hour, asked.period, now),
    )


PAGE = Page("runs", show)
