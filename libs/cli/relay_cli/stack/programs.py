"""Builds the command line and the environment of each process in the local stack."""

import hashlib
import os
import sys
from collections.abc import Mapping

from relay_cli.stack import nats_users, postgres
from relay_cli.stack.binaries import NATS_SERVER
from relay_cli.stack.layout import ROOM_FOR_A_NEW_DATABASE, ROOM_TO_RUN, require_room
from relay_cli.stack.plan import (
    GATEWAY,
    NATS,
    POSTGRES,
    PROJECTOR,
    SPAWNER,
    SUPERVISOR,
    pool_of,
    service_of,
)
from relay_cli.stack.processes import Program
from relay_cli.stack.state import LOOPBACK, Stack
from relay_platform.service.settings import without_otel

_NOT_INHERITED = {
    # These describe whoever ran `relay up`, which may be a step of a run.
    "TRACEPARENT",
    "TRACESTATE",
    "RELAY_TOKEN",
    "RELAY_URL",
    "RELAY_PROCESS_MARK",
    "RELAY_RUN_ID",
    "RELAY_STEP_ID",
    "RELAY_ATTEMPT",
    "RELAY_INPUT_JSON",
    "RELAY_FLOW_DIR",
    "RELAY_RUN_DIR",
    "RELAY_HANDOFFS_DIR",
    # These go only to the services that need them.
    "RELAY_OWNER_TOKEN",
    "RELAY_SPAWNER_ID",
    "RELAY_SPOOL_DIR",
    "RELAY_WORK_DIR",
    "RELAY_SPAWNER_POOL",
    # These come from the stack's plan.
    "RELAY_NATS_CA_FILE",
    "RELAY_NATS_REPLICAS",
}
_PYTHON = [sys.executable, "-P", "-m"]
"""How to run a module. -P keeps a file in the working folder from shadowing a module."""


def initialise(stack: Stack) -> None:
    """Make the one-time preparations, and refuse if a server is not installed or has no room."""
    require_room(stack.layout.folder, ROOM_TO_RUN)
    if NATS in stack.plan.servers:
        NATS_SERVER.require()
    if POSTGRES in stack.plan.servers:
        is_new = not postgres.cluster_path(stack).exists()
        needed = ROOM_FOR_A_NEW_DATABASE if is_new else ROOM_TO_RUN
        require_room(stack.layout.clusters, needed)
        postgres.initialise(stack)


def prepare(stack: Stack, name: str) -> Program:
    """Make the preparations that every start of `name` needs, and return how to start it."""
    if name == POSTGRES:
        return postgres.prepare(stack)
    if name == NATS:
        return _prepare_nats(stack)
    home = stack.layout.home.path
    if name == SUPERVISOR:
        argv = [*_PYTHON, "relay_cli.stack.supervisor"]
        return Program(argv, home, _inherited_environment(stack, os.environ))
    if service_of(name) == SPAWNER:
        for folder in (stack.layout.spool(name), stack.layout.work):
            folder.mkdir(parents=True, exist_ok=True)
    argv = [*_PYTHON, "relay_cli", "serve", service_of(name)]
    return Program(argv, home, service_environment(stack, name, os.environ))


def service_environment(stack: Stack, name: str, caller: Mapping[str, str]) -> dict[str, str]:
    """Return the environment of the service process `name`, based on that of the `caller`.

    Each credential goes only to the services that need it. Only the projector exports traces.
    """
    if service_of(name) != PROJECTOR:
        caller = without_otel(caller)
    environment = _inherited_environment(stack, caller) | {
        "RELAY_DATABASE_URL": stack.database_url,
        "RELAY_NATS_URL": stack.nats_url,
        "RELAY_SECRET_KEY": stack.identity.secret_key,
        "RELAY_HOST": LOOPBACK,
        "RELAY_PORT": str(stack.ports[name]),
    }
    if stack.plan.nats_ca_file:
        environment["RELAY_NATS_CA_FILE"] = stack.plan.nats_ca_file
    if stack.plan.nats_replicas:
        environment["RELAY_NATS_REPLICAS"] = stack.plan.nats_replicas
    if service_of(name) == GATEWAY:
        environment["RELAY_OWNER_TOKEN"] = stack.identity.owner_token
    if service_of(name) == SPAWNER:
        environment["RELAY_SPAWNER_ID"] = spawner_id(stack, name)
        environment["RELAY_GATEWAY_URL"] = stack.service_url(GATEWAY)
        environment["RELAY_SPAWNER_POOL"] = pool_of(name)
        environment["RELAY_SPOOL_DIR"] = str(stack.layout.spool(name))
        environment["RELAY_WORK_DIR"] = str(stack.layout.work)
    return environment


def spawner_id(stack: Stack, name: str) -> str:
    """Return the id of the spawner process `name`.

    An id is a slug, which has no room for the whole of a pool's name, so a hash keeps it unique.
    """
    if "@" in name:
        name = f"{pool_of(name)[:32]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"{stack.identity.id}-{name}"


def _inherited_environment(stack: Stack, caller: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in caller.items() if name not in _NOT_INHERITED}
    return kept | {"RELAY_HOME": str(stack.layout.home.path)}


def _prepare_nats(stack: Stack) -> Program:
    layout = stack.layout
    layout.nats_store.mkdir(exist_ok=True)
    nats_users.write_config(stack)
    argv = [str(NATS_SERVER.require().path), "--config", str(layout.nats_config)]
    argv += ["--addr", LOOPBACK, "--port", str(stack.ports[NATS])]
    return Program(argv, layout.home.path, {})
