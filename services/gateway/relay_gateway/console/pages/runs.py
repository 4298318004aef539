"""The runs of a workspace, and what they cost."""

from datetime import UTC, datetime
from typing import get_args

from starlette.responses import Response

from relay_gateway.console import drawings as costs
from relay_gateway.console.page import Page
from relay_gateway.console.visit import PageRequest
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


async def show(visit: PageRequest) -> Response:
    asked, now = visit.asked(Filter), datetime.now(UTC)
    database, workspace = visit.platform.database, visit.workspace
    by_hour = await listings.hourly_costs(
        database, workspace, costs.period_start(asked.period, now)
    )
    return await visit.show(
        "runs.html",
        asked=asked,
        now=now,
        page=await listings.list_runs(
            database, workspace, asked.status, asked.flow, asked.cursor, ROWS
        ),
        flows=await listings.flow_names(database, workspace),
        statuses=get_args(RunStatus),
        chart=costs.draw_cost_chart(by_hour, asked.period, now),
    )


PAGE = Page("runs", show)
