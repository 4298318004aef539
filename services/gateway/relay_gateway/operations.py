"""The state of the whole stack, for Prometheus. Lag matters most when the projector is down."""

import asyncio
from contextlib import suppress

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.database import Database
from relay_proto.agents.values import AGENT
from relay_proto.runs.values import RUN

PATIENCE_SECONDS = 3

# Each goes by an index of what is under way, so a scrape costs the same however long the log is.
_LAG = "SELECT name, greatest((SELECT max(position) FROM events) - position, 0) FROM subscribers"
_LIVE = "SELECT stream FROM streams WHERE NOT resting AND starts_with(stream, '{}/')"
_QUEUED = f"""
    SELECT sum((SELECT count(*) FROM steps WHERE stream = live.stream COLLATE "default"
                AND status = 'pending'))
    FROM ({_LIVE.format(RUN)}) AS live
"""
_GAUGES = {
    "relay_log_position": ("The newest event.", "SELECT max(position) FROM events"),
    "relay_parked_events": ("Events that were set aside.", "SELECT count(*) FROM parked_events"),
    "relay_live_runs": ("Runs under way.", f"SELECT count(*) FROM ({_LIVE.format(RUN)}) AS live"),
    "relay_live_agents": (
        "Agents that have a process, or wait for one.",
        f"SELECT count(*) FROM ({_LIVE.format(AGENT)}) AS live",
    ),
    "relay_queue_depth": ("Steps that wait for a spawner.", _QUEUED),
    "relay_dead_letters": (
        "Deliveries that failed, and have not been sent again.",
        "SELECT count(*) FROM deliveries WHERE state = 'failed' AND resent_as IS NULL",
    ),
}
_ALL = "SELECT " + ", ".join(f"({query})" for _, query in _GAUGES.values())


async def stack_gauges(database: Database) -> bytes:
    """In an outage they are left out, since an old value would pass for a present one."""
    registry = CollectorRegistry()
    up = Gauge("relay_database_up", "Whether Postgres answered.", registry=registry)
    with suppress(*OUTAGE_ERRORS):
        async with asyncio.timeout(PATIENCE_SECONDS):
            lags, [values] = await database.fetch(_LAG), await database.fetch(_ALL)
        up.set(1)
        lag = Gauge("relay_lag_events", "Events yet to handle.", ["subscriber"], registry=registry)
        for subscriber, behind in lags:
            lag.labels(subscriber).set(behind)
        for (name, (meaning, _)), value in zip(_GAUGES.items(), values, strict=True):
            Gauge(name, meaning, registry=registry).set(value or 0)
    return generate_latest(registry)
