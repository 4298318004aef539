"""The gateway's process: it connects the shared parts, and serves the app behind the guard."""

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
from relay_gateway.agents.client_leases import ClientLeases
from relay_gateway.agents.routes import agent_router, terminal_router
from relay_gateway.calls import Gateway
from relay_gateway.console.endpoint import console_link_router, console_routes
from relay_gateway.console.passes import PassStore
from relay_gateway.events.intake import InboundSubscription, Intake
from relay_gateway.events.routes import event_router, hook_router, trigger_router, webhook_router
from relay_gateway.guard import Guard
from relay_gateway.mcp.endpoint import McpEndpoint
from relay_gateway.messages.routes import message_router
from relay_gateway.openapi import DescribedApp
from relay_gateway.operations import metrics_router, stack_gauges, stack_router
from relay_gateway.planrelay.routes import plan_router, relay_router, seat_router
from relay_gateway.principals import Authenticator
from relay_gateway.runs.routes import (
    cost_router,
    flow_router,
    run_list_router,
    run_output_router,
    run_router,
)
from relay_gateway.settings import GatewaySettings
from relay_gateway.workspaces.routes import backup_router, blob_router, id_router, token_router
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

# A request is matched against the routers in this order, so the busiest come first.
_ROUTERS = (
    run_router,
    event_router,
    message_router,
    seat_router,
    agent_router,
    terminal_router,
    relay_router,
    plan_router,
    run_list_router,
    id_router,
    cost_router,
    run_output_router,
    hook_router,
    flow_router,
    trigger_router,
    webhook_router,
    blob_router,
    token_router,
    stack_router,
    backup_router,
    metrics_router,
)


def serve() -> None:
    """Run the gateway until it is told to stop."""
    # FastAPI hides this warning about its own fields, but only for models that are built at once.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    run_service("gateway", GatewaySettings, _main)


async def _main(settings: GatewaySettings, platform: Platform) -> None:
    own_deciders = (WorkspaceDecider(), HookDecider(), WebhookDecider(), TokenDecider())
    # Other services append to these streams. The gateway only folds them, to answer reads.
    read_only_deciders = (AgentDecider(), RosterDecider(), RelayDecider(), AutopilotDecider())
    runtime = Runtime([*own_deciders, *read_only_deciders], platform.stores)
    vault = Vault(platform.database, settings.secret_key)
    import_check = ImportCheck(platform.database)
    gateway = Gateway(
        platform=platform,
        vault=vault,
        runtime=runtime,
        watch=commits.StreamWatch(),
        client_leases=ClientLeases(
            LeaseStore(platform.database, settings.lease_seconds), settings.port
        ),
        intake=Intake(platform, import_check),
        import_check=import_check,
        authenticator=Authenticator(settings.owner_token, vault, runtime, platform.log),
        public_url=str(settings.public_url) if settings.public_url else None,
    )
    await _listen_for_commits(gateway)
    inbound = InboundSubscription(platform.bus, gateway.intake)
    await inbound.listen()
    platform.on_drain += [gateway.client_leases.stop_expiring, gateway.watch.close, inbound.drain]

    app = create_app()
    app.state.gateway = gateway
    app.state.passes = PassStore(platform.database, vault, settings.owner_token)
    platform.app = Guard(app, settings, gateway.authenticator)
    platform.gauges = partial(stack_gauges, platform.database)
    await platform.run(gateway.client_leases.run())


async def _listen_for_commits(gateway: Gateway) -> None:
    """Subscribe to commit hints, which refresh cached states and wake long polls.

    The categories that requests wait on are heard at once, and so is a run that ends or pauses.
    Everything else arrives through the digest, which merges hints.
    """
    bus = gateway.platform.bus
    watch = gateway.watch
    categories = {*gateway.runtime.categories, MAILBOX}
    await commits.listen(bus, categories, gateway.runtime.on_commit, watch.on_commit)
    await commits.listen(bus, [RUN], watch.on_commit, only_at_rest=True)
    await commits.listen_to_digest(bus, commits.ignoring_categories(categories, watch.on_commit))


def create_app() -> FastAPI:
    """Build the app with all its routes. This needs no server, so the contracts use it too."""
    app = DescribedApp()
    for router in _ROUTERS:
        app.include_router(router)
    app.router.routes.append(Route("/mcp", McpEndpoint(), methods=["POST"]))
    app.include_router(console_link_router)
    app.router.routes += console_routes()
    for error_type in (
        RelayError,
        RequestValidationError,
        HTTPException,
        *OUTAGE_ERRORS,
        Exception,
    ):
        app.add_exception_handler(error_type, _error_response)
    return app


async def _error_response(request: Request, error: Exception) -> Response:
    """Answer any error, including FastAPI's own, in Relay's problem format."""
    if isinstance(error, HTTPException) and error.status_code == 405:
        allowed = ", ".join(_allowed_methods(request))
        wrong_method = WrongMethod(f"This path takes {allowed}, and not {request.method}.")
        return problem_response(wrong_method, {"Allow": allowed})
    if isinstance(error, RequestValidationError):
        error = InvalidRequest("The request has faults:", list(_validation_faults(error)))
    elif isinstance(error, HTTPException):
        error_type = NotFound if error.status_code == 404 else InvalidRequest
        error = error_type(f"{error.detail}. /openapi.json describes every route.")
    return problem_response(as_relay_error(error))


def _allowed_methods(request: Request) -> list[str]:
    """Return the methods of every route at the path. Starlette names only the first route's."""
    methods: set[str] = set()
    for route in iter_route_contexts(request.app.routes):
        if route.path_regex.match(request.scope["path"]):
            methods.update(route.methods or ())
    return sorted(methods)


def _validation_faults(error: RequestValidationError) -> Iterator[Fault]:
    for detail in error.errors():
        request_part, *path = detail["loc"]
        message = message_of(detail)
        if detail["type"] == "json_invalid":
            cause = re.sub("( starting)? at$", "", detail["ctx"]["error"])
            message = f"Not JSON, at character {path[0]}: {cause}."
            if "control character" in cause:
                message += " In a string, write a line break as \\n."
            path = []
        elif not path and isinstance(detail["input"], bytes):
            message = "Send it as JSON, with `Content-Type: application/json`."
        yield Fault(path=path_of(path) or request_part, message=message)
