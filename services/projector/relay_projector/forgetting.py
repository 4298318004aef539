"""What a tombstone does to the read models. It is safe to repeat, and in a replay finds nothing."""

from collections.abc import Sequence

from relay_platform.postgres.database import Connection

_BY_STREAM = ("runs", "steps", "checkpoints", "agents", "turns")

# An attempt's row has all that it added to its hour, rounded as here.
_COSTS = """
WITH gone AS (
    DELETE FROM {prefix}costs WHERE stream = ANY($1) RETURNING stream, spend, time
), spent AS (
    SELECT split_part(stream, '/', 3) AS workspace, date_trunc('hour', time, 'UTC') AS hour,
           sum(round(cost_usd * 1e9::float8)::bigint) AS nano_usd
    FROM gone, json_to_recordset(spend) AS s (cost_usd float8)
    WHERE cost_usd IS NOT NULL GROUP BY 1, 2
), emptied AS (
    DELETE FROM {prefix}hourly_costs h USING spent
    WHERE (h.workspace, h.hour, h.nano_usd) = (spent.workspace, spent.hour, spent.nano_usd)
)
UPDATE {prefix}hourly_costs h SET nano_usd = h.nano_usd - spent.nano_usd FROM spent
WHERE (h.workspace, h.hour) = (spent.workspace, spent.hour) AND h.nano_usd <> spent.nano_usd
"""


async def forget(connection: Connection, prefix: str, streams: Sequence[str]) -> None:
    await connection.execute(_COSTS.format(prefix=prefix), streams)
    for table in _BY_STREAM:
        await connection.execute(f"DELETE FROM {prefix}{table} WHERE stream = ANY($1)", streams)
