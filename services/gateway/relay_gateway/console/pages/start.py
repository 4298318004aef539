"""Starting a pushed flow, from a form that is made of its input schema."""

from starlette.responses import Response

from relay_gateway.console.fields import input_fields, read_fields
from relay_gateway.console.forms import checked, filled, nested_fields
from relay_gateway.console.page import Page
from relay_gateway.console.pages.run import go_to_run
from relay_gateway.console.visit import PageRequest
from relay_gateway.runs import flows
from relay_gateway.runs.routes import start_run
from relay_proto.fields import Label
from relay_proto.model import Model
from relay_proto.runs.requests import StartRequest

OPTIONS = ("options.provider", "options.cwd", "options.max_budget_usd")


class Chosen(Model):
    flow: Label | None = None


async def show(visit: PageRequest) -> Response:
    pushed = (await flows.pushed_flows(visit)).flows
    name = visit.asked(Chosen).flow or next((one.name for one in pushed), None)
    flow = await flows.describe(visit, name) if name else None
    fields = input_fields(flow.input) if flow else []
    return await visit.show("start.html", pushed=pushed, flow=flow, fields=fields)


async def start(visit: PageRequest) -> Response:
    flow = await flows.describe(visit, visit.posted.get("flow", ""))
    request = {
        "flow": flow.name,
        "input": read_fields(input_fields(flow.input), visit.posted),
        **nested_fields(filled(visit.posted, *OPTIONS), "options"),
    }
    return go_to_run(visit, await start_run(checked(StartRequest, request), visit))


PAGE = Page("start", show, {"start": start})
