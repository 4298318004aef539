"""The list of a workspace's runs with their cost chart, and the page that starts a pushed flow."""

from datetime import UTC, datetime
from typing import get_args

from starlette.responses import Response

from relay_gateway.console.drawings import Period, draw_cost_chart, period_start
from relay_gateway.console.fields import input_fields, read_fields
from relay_gateway.console.forms import filled_fields, nested_fields, validate_form
from relay_gateway.console.page import Page, PageRequest, redirect_to
from relay_gateway.parameters import Position
from relay_gateway.runs import actions, flows, queries
from relay_proto.fields import Label
from relay_proto.model import Model
from relay_proto.runs.requests import StartRequest
from relay_proto.runs.values import RunStatus

RUNS_PER_PAGE = 50
_OPTION_FIELDS = ("options.provider", "options.cwd", "options.max_budget_usd")


class _ListQuery(Model):
    status: RunStatus | None = None
    flow: Label | None = None
    cursor: Position = None
    period: Period = "week"


class _StartQuery(Model):
    flow: Label | None = None
    """The flow whose form to show. By default, the first."""


async def show_runs(request: PageRequest) -> Response:
    """Show the workspace's runs, newest first, below the chart of their cost."""
    query = request.parse_query(_ListQuery)
    database = request.platform.database
    workspace = request.workspace
    now = datetime.now(UTC)
    by_hour = await queries.hourly_costs(database, workspace, period_start(query.period, now))
    page = await queries.list_runs(
        database, workspace, query.status, query.flow, query.cursor, RUNS_PER_PAGE
    )
    return await request.render(
        "runs.html",
        query=query,
        now=now,
        page=page,
        flows=await queries.flow_names(database, workspace),
        statuses=get_args(RunStatus),
        chart=draw_cost_chart(by_hour, query.period, now),
    )


async def show_start_form(request: PageRequest) -> Response:
    """Show the form that starts a pushed flow, with fields made from the flow's input schema."""
    pushed = (await flows.list_flows(request)).flows
    name = request.parse_query(_StartQuery).flow
    if not name and pushed:
        name = pushed[0].name
    flow = await flows.get_flow(request, name) if name else None
    fields = input_fields(flow.input) if flow else []
    return await request.render("start.html", pushed=pushed, flow=flow, fields=fields)


async def start_run(request: PageRequest) -> Response:
    """Start the form's flow, and go to the page of the new run."""
    flow = await flows.get_flow(request, request.posted.get("flow", ""))
    fields = {
        "flow": flow.name,
        "input": read_fields(input_fields(flow.input), request.posted),
        **nested_fields(filled_fields(request.posted, *_OPTION_FIELDS), "options"),
    }
    started = await actions.start_run(request, validate_form(StartRequest, fields))
    return redirect_to(request.url("runs", started.answer.run_id))


PAGES = (Page("runs", show_runs), Page("start", show_start_form, {"start": start_run}))
