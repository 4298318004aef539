"""What an operator sees of the whole stack, and does to it: status, replay and metrics.

These belong to no feature and to no workspace. The gateway exports the stack-wide gauges, and not
the projector, because lag matters most when the projector is down.
"""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from relay_gateway.parameters import StackOwnerCall
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.database import Database
from relay_proto import __version__
from relay_proto.agents.values import AGENT
from relay_proto.runs.values import RUN
from relay_proto.stack import Replay, ReplayReport, StackStatus

SCRAPE_TIMEOUT_SECONDS = 3

# Each query uses an index of what is under way, so a scrape's cost does not grow with the log.
_LAG = "SELECT name, greatest((SELECT max(position) FROM events) - position, 0) FROM subscribers"
_LIVE = "SELECT stream FROM streams WHERE NOT resting AND starts_with(stream, '{}/')"
_QUEUED_STEPS = f"""
    SELECT sum((SELECT count(*) FROM steps WHERE stream = live.stream COLLATE "default"
                AND status = 'pending'))
    FROM ({_LIVE.format(RUN)}) AS live
"""
# The help text and the query of each gauge.
_GAUGES = {
    "relay_log_position": ("The newest event.", "SELECT max(position) FROM events"),
    "relay_parked_events": ("Events that were set aside.", "SELECT count(*) FROM parked_events"),
    "relay_live_runs": ("Runs under way.", f"SELECT count(*) FROM ({_LIVE.format(RUN)}) AS live"),
    "relay_live_agents": (
        "Agents that have a process, or wait for one.",
        f"SELECT count(*) FROM ({_LIVE.format(AGENT)}) AS live",
    ),
    "relay_queue_depth": ("Steps that wait for a spawner.", _QUEUED_STEPS),
    "relay_dead_letters": (
        "Deliveries that failed, and have not been sent again.",
        "SELECT count(*) FROM deliveries WHERE state = 'failed' AND resent_as IS NULL",
    ),
}
_ALL_GAUGES = "SELECT " + ", ".join(f"({query})" for _, query in _GAUGES.values())

stack_router = APIRouter(prefix="/v1", tags=["operations"])
metrics_router = APIRouter(include_in_schema=False)


@stack_router.get("/status")
async def get_status(call: StackOwnerCall) -> StackStatus:
    """Get the stack's version, the log's position, the read models' lag, and what is live."""
    projected = await call.projected_position()
    position = await call.platform.log.head()
    [(parked, live_runs, live_agents)] = await call.platform.database.fetch(
        "SELECT (SELECT count(*) FROM parked_events),"
        " (SELECT count(*) FROM streams WHERE NOT resting AND starts_with(stream, $1)),"
        " (SELECT count(*) FROM streams WHERE NOT resting AND starts_with(stream, $2))",
        f"{RUN}/",
        f"{AGENT}/",
    )
    return StackStatus(
        version=__version__,
        position=position,
        lag=position - projected,
        parked=parked,
        live_runs=live_runs,
        live_agents=live_agents,
    )


@stack_router.post("/replay")
async def replay_log(command: Replay, call: StackOwnerCall) -> ReplayReport:
    """Rebuild the read models. Repeat the request, with its `Idempotency-Key`, until `done`."""
    return await call.send(command, call.workspace)


@metrics_router.get("/metrics")
async def metrics(call: StackOwnerCall) -> Response:
    """Serve the metrics to the owner. `RELAY_METRICS_TOKEN` is answered before any route."""
    return await call.platform.metrics()


async def stack_gauges(database: Database) -> bytes:
    """Measure the whole stack, and return the gauges in Prometheus's text format.

    In an outage only `relay_database_up` is given, since an old value would pass for a present one.
    """
    registry = CollectorRegistry()
    database_up = Gauge("relay_database_up", "Whether Postgres answered.", registry=registry)
    with suppress(*OUTAGE_ERRORS):
        async with asyncio.timeout(SCRAPE_TIMEOUT_SECONDS):
            lags = await database.fetch(_LAG)
            [values] = await database.fetch(_ALL_GAUGES)
        database_up.set(1)
        lag = Gauge("relay_lag_events", "Events yet to handle.", ["subscriber"], registry=registry)
        for subscriber, behind in lags:
            lag.labels(subscriber).set(behind)
        for (name, (help_text, _)), value in zip(_GAUGES.items(), values, strict=True):
            Gauge(name, help_text, registry=registry).set(value or 0)
    return generate_latest(registry)
