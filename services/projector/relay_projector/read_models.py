"""Writing the read models: each row once a batch, and each shape of row in one statement."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import asyncpg
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg

from relay_platform.log.subscribers import Subscriber
from relay_platform.postgres.database import Connection
from relay_projector.projections import project
from relay_projector.tables import TABLES
from relay_proto.errors import Unavailable
from relay_proto.streams import RecordedEvent
from relay_proto.workspaces.events import StreamPruned

DIALECT = PGDialect_asyncpg()  # type: ignore[no-untyped-call]


class ReadModels(Subscriber):
    name = "read_models"

    def __init__(self, schema: str | None = None) -> None:
        self._prefix = f"{schema}." if schema else ""

    async def handle(self, connection: Connection, events: Sequence[RecordedEvent]) -> None:
        rows: dict[tuple[str, tuple[Any, ...]], dict[str, Any]] = {}
        sums = set()
        for event in events:
            for table, key, columns, adds in project(event):
                row = rows.setdefault((table, key), {})
                if adds:
                    sums.add(table)
                    columns = {name: row.get(name, 0) + part for name, part in columns.items()}
                row.update(columns)
        shapes: dict[tuple[str, tuple[str, ...]], list[tuple[Any, ...]]] = {}
        for (table, key), columns in rows.items():
            shapes.setdefault((table, tuple(columns)), []).append((*key, *columns.values()))
        try:
            for (table, names), values in shapes.items():
                upsert = _upsert(self._prefix, table, names, adds=table in sums)
                await connection.execute(upsert, *zip(*values, strict=True))
            if pruned := [event.stream for event in events if event.type == StreamPruned.type]:
                await delete_pruned_rows(connection, self._prefix, pruned)
        except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError) as error:
            # No fault of these events, so they must not be parked.
            raise Unavailable(f"A read model is damaged ({error}). Run `relay replay`.") from None


@lru_cache(maxsize=128)
def _upsert(prefix: str, name: str, changed: tuple[str, ...], adds: bool) -> str:
    table = TABLES[name]
    key = [column.name for column in table.primary_key]
    columns = [*key, *changed]
    arrays = (f"${n}::{table.c[c].type.compile(DIALECT)}[]" for n, c in enumerate(columns, start=1))
    changes = (f"{c} = excluded.{c}" + f" + {name}.{c}" * adds for c in changed)
    return (
        f"INSERT INTO {prefix}{name} ({', '.join(columns)})"
        f" SELECT * FROM unnest({', '.join(arrays)}) ON CONFLICT ({', '.join(key)})"
        f" DO UPDATE SET {', '.join(changes)}"
    )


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


async def delete_pruned_rows(connection: Connection, prefix: str, streams: Sequence[str]) -> None:
    await connection.execute(_COSTS.format(prefix=prefix), streams)
    for table in _BY_STREAM:
        await connection.execute(f"DELETE FROM {prefix}{table} WHERE stream = ANY($1)", streams)
