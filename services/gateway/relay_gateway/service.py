"""The gateway's process, and how it words a refusal."""

import re
import warnings
from collections.abc import Iterator
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.exceptions import HTTPException
from starlette.routing import Route

from relay_domain.agents.decide import AgentDecider
from relay_domain.agents.roster import RosterDecider
from relay_domain.events.hooks import HookDecider, WebhookDecider
from relay_domain.planrelay.autopilot import AutopilotDecider
from relay_domain.planrelay.decide import RelayDecider
from relay_domain.workspaces.tokens import TokenDecider
from relay_domain.workspaces.workspace import WorkspaceDecider
from relay_gateway import metrics_routes as metrics
from relay_gateway import operations_routes as operations
from relay_gateway.agents import routes as agents
from relay_gateway.agents import terminal_routes as terminals
from relay_gateway.agents.client_leases import ClientLeases
from relay_gateway.calls import Gateway
from relay_gateway.console import link_routes as console
from relay_gateway.console.endpoint import console_routes
from relay_gateway.console.passes import PassStore
from relay_gateway.events import hook_routes as hooks
from relay_gateway.events import routes as events
from relay_gateway.events import webhook_routes as webhooks
from relay_gateway.events.intake import InboundSubject, Intake
from relay_gateway.guard import Guard
from relay_gateway.mcp.endpoint import McpEndpoint
from relay_gateway.messages import routes as messages
from relay_gateway.openapi import DescribedApp
from relay_gateway.operations import stack_gauges
from relay_gateway.planrelay import owner_routes as relays
from relay_gateway.planrelay import plan_routes as plans
from relay_gateway.planrelay import routes as seats
from relay_gateway.principals import Authenticator
from relay_gateway.runs import flow_routes as flows
from relay_gateway.runs import list_routes as lists
from relay_gateway.runs import outputs as run_parts
from relay_gateway.runs import routes as runs
from relay_gateway.settings import GatewaySettings
from relay_gateway.workspaces import actions as tokens
from relay_gateway.workspaces import blob_routes as blobs
from relay_gateway.workspaces import routes as upkeep
from relay_platform.bus import commits
from relay_platform.bus.client import as_relay_error
from relay_platform.log.runtime import Runtime
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.leases import LeaseStore
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform, problem_response
from relay_platform.service.process import run_service
from relay_platform.workspaces.backup import ImportCheck
from relay_proto.errors import InvalidRequest, NotFound, RelayError, WrongMethod
from relay_proto.faults import Fault, message_of, path_of
from relay_proto.messages.values import MAILBOX
from relay_proto.runs.values import RUN


def serve() -> None:
    # FastAPI hides this one about its own fields, but only for models that are built at once.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    run_service("gateway", GatewaySettings, _main)


async def _main(settings: GatewaySettings, platform: Platform) -> None:
    own = (WorkspaceDecider(), HookDecider(), WebhookDecider(), TokenDecider())
    only_read = (AgentDecider(), RosterDecider(), RelayDecider(), AutopilotDecider())
    runtime = Runtime([*own, *only_read], platform.stores)
    watch, vault = commits.StreamWatch(), Vault(platform.database, settings.secret_key)
    keepers = ClientLeases(LeaseStore(platform.database, settings.lease_seconds), settings.port)
    awaited = {*runtime.categories, MAILBOX}
    await commits.listen(platform.bus, awaited, runtime.on_commit, watch.on_commit)
    await commits.listen(platform.bus, [RUN], watch.on_commit, only_at_rest=True)
    await commits.listen_to_digest(
        platform.bus, commits.ignoring_categories(awaited, watch.on_commit)
    )
    imports = ImportCheck(platform.database)
    inbound = InboundSubject(platform.bus, intake := Intake(platform, imports))
    await inbound.listen()
    platform.on_drain += [keepers.stand_down, watch.close, inbound.drain]
    app = create_app()
    known = Authenticator(settings.owner_token, vault, runtime, platform.log)
    url = str(settings.public_url) if settings.public_url else None
    app.state.gateway = Gateway(
        platform, vault, runtime, watch, keepers, intake, imports, known, url
    )
    app.state.passes = PassStore(platform.database, vault, settings.owner_token)
    platform.app = Guard(app, settings, known)
    platform.gauges = partial(stack_gauges, platform.database)
    await platform.run(keepers.run())


def create_app() -> FastAPI:
    app = DescribedApp()
    busiest = (runs, events, messages, seats, agents, terminals)  # Routes are tried in order.
    others = (relays, plans, lists, run_parts, hooks, flows, webhooks, blobs, tokens)
    for routes in (*busiest, *others, operations, upkeep):
        app.include_router(routes.router)
    app.include_router(metrics.router)
    app.router.routes.append(Route("/mcp", McpEndpoint(), methods=["POST"]))
    app.include_router(console.router)
    app.router.routes += console_routes()
    for kind in (RelayError, RequestValidationError, HTTPException, *OUTAGE_ERRORS, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        allowed = ", ".join(_methods_at(request))
        wrong = WrongMethod(f"This path takes {allowed}, and not {request.method}.")
        return problem_response(wrong, {"Allow": allowed})
    if isinstance(error, RequestValidationError):
        error = InvalidRequest("The request has faults:", list(_faults(error)))
    elif isinstance(error, HTTPException):
        kind = NotFound if error.status_code == 404 else InvalidRequest
        error = kind(f"{error.detail}. /openapi.json describes every route.")
    return problem_response(as_relay_error(error))


def _methods_at(request: Request) -> list[str]:
    """Starlette would name only those of the first route that has the path."""
    routes, path = iter_route_contexts(request.app.routes), request.scope["path"]
    return sorted({m for r in routes if r.path_regex.match(path) for m in r.methods or ()})


def _faults(error: RequestValidationError) -> Iterator[Fault]:
    for item in error.errors():
        where, *path = item["loc"]
        message = message_of(item)
        if item["type"] == "json_invalid":
            why = re.sub("( starting)? at$", "", item["ctx"]["error"])
            advice = " In a string, write a line break as \\n." * ("control character" in why)
            path, message = [], f"Not JSON, at character {path[0]}: {why}.{advice}"
        elif not path and isinstance(item["input"], bytes):
            message = "Send it as JSON, with `Content-Type: application/json`."
        yield Fault(path=path_of(path) or where, message=message)
