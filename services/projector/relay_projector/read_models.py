"""The subscriber that keeps the read models up to date with the log.

It merges the row changes of a batch of events, so that each row is written once, and rows with the
same columns share one statement. The subscription stores its position in the same transaction.
`replay` runs the same code against shadow tables.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import asyncpg
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg

from relay_platform.log.subscribers import Subscriber
from relay_platform.postgres.database import Connection
from relay_projector.projections import project
from relay_projector.tables import TABLES, RowChange
from relay_proto.errors import Unavailable
from relay_proto.streams import RecordedEvent
from relay_proto.workspaces.events import StreamPruned

DIALECT = PGDialect_asyncpg()  # type: ignore[no-untyped-call]

_TABLES_BY_STREAM = ("runs", "steps", "checkpoints", "agents", "turns")

# An attempt's row in `costs` holds all that the attempt added to its hour, rounded as it is here.
_DELETE_COSTS = """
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


class _Shape(NamedTuple):
    """What the rows that share one statement have in common."""

    table: str
    columns: tuple[str, ...]
    adds: bool


class ReadModels(Subscriber):
    """Writes the tables of `relay_projector.tables`, or their copies in another `schema`."""

    name = "read_models"

    def __init__(self, schema: str | None = None) -> None:
        self._prefix = f"{schema}." if schema else ""

    async def handle(self, connection: Connection, events: Sequence[RecordedEvent]) -> None:
        """Write the rows that a batch of events changes."""
        rows_by_shape: dict[_Shape, list[tuple[Any, ...]]] = defaultdict(list)
        for change in _merged_changes(events):
            shape = _Shape(change.table, tuple(change.columns), change.adds)
            rows_by_shape[shape].append((*change.key, *change.columns.values()))
        pruned = [event.stream for event in events if event.type == StreamPruned.type]
        try:
            for shape, rows in rows_by_shape.items():
                arrays = zip(*rows, strict=True)
                await connection.execute(_upsert_statement(self._prefix, shape), *arrays)
            if pruned:
                await delete_pruned_rows(connection, self._prefix, pruned)
        except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError) as error:
            # These events are not at fault, so this must look like an outage, which parks nothing.
            raise Unavailable(f"A read model is damaged ({error}). Run `relay replay`.") from None


async def delete_pruned_rows(connection: Connection, prefix: str, streams: Sequence[str]) -> None:
    """Delete the rows of pruned runs and agents, and take their costs out of the hourly sums.

    This is safe to repeat. In a replay it finds nothing, since the streams' events are gone.
    """
    await connection.execute(_DELETE_COSTS.format(prefix=prefix), streams)
    for table in _TABLES_BY_STREAM:
        await connection.execute(f"DELETE FROM {prefix}{table} WHERE stream = ANY($1)", streams)


def _merged_changes(events: Sequence[RecordedEvent]) -> list[RowChange]:
    """Return one change for each row that the events touch."""
    merged: dict[tuple[str, tuple[Any, ...]], RowChange] = {}
    for event in events:
        for change in project(event):
            row = merged.setdefault((change.table, change.key), change._replace(columns={}))
            for name, value in change.columns.items():
                row.columns[name] = row.columns.get(name, 0) + value if change.adds else value
    return list(merged.values())


@lru_cache(maxsize=128)
def _upsert_statement(prefix: str, shape: _Shape) -> str:
    """Return SQL that takes one array for each column of the key, and each column of the shape."""
    table = TABLES[shape.table]
    key = [column.name for column in table.primary_key]
    columns = [*key, *shape.columns]
    arrays = [
        f"${number}::{table.c[column].type.compile(DIALECT)}[]"
        for number, column in enumerate(columns, start=1)
    ]
    if shape.adds:
        updates = [f"{name} = excluded.{name} + {shape.table}.{name}" for name in shape.columns]
    else:
        updates = [f"{name} = excluded.{name}" for name in shape.columns]
    return (
        f"INSERT INTO {prefix}{shape.table} ({', '.join(columns)})"
        f" SELECT * FROM unnest({', '.join(arrays)}) ON CONFLICT ({', '.join(key)})"
        f" DO UPDATE SET {', '.join(updates)}"
    )
