"""Rebuilds the read models from the log, for `relay replay`.

The new rows go into shadow tables, in a schema of their own, while the live tables go on serving.
The two sets are then compared, and swapped unless only a check was asked for.
"""

import asyncio
from contextlib import suppress

import asyncpg
from sqlalchemy import MetaData
from sqlalchemy.schema import CreateIndex, CreateTable

from relay_platform.log.event_log import read_between
from relay_platform.log.stores import EncodedAnswer
from relay_platform.log.subscribers import BATCH, handle_or_park
from relay_platform.postgres.database import SLOW_QUERY_SECONDS, Connection, Database
from relay_projector.read_models import DIALECT, ReadModels, delete_pruned_rows
from relay_projector.tables import TABLES
from relay_proto.stack import Replay, ReplayReport, TableDifference
from relay_proto.streams import Origin
from relay_proto.workspaces.events import StreamPruned

SHADOW_SCHEMA = "relay_replay"
ANSWER_SECONDS = 2
"""The wait for a replay's end, which is under the bus's timeout.

After that, the replay goes on, and its caller asks again.
"""
_REPLAY_LOCK = 7_365_290_003
_DELETE_PARKED = "DELETE FROM parked_events WHERE subscriber = $1"


class ReplayHandler:
    """Handles the `Replay` command, which its caller repeats until the report is `done`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._running: dict[tuple[str, bool], asyncio.Task[ReplayReport]] = {}

    async def handle(self, origin: Origin, command: Replay) -> EncodedAnswer:
        """Start the replay unless it is running, and wait a moment for its report."""
        key = (origin.id, command.check)
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._replay(command.check))
        task = self._running[key]
        await asyncio.wait([task], timeout=ANSWER_SECONDS)
        if not task.done():
            return EncodedAnswer.of(ReplayReport(done=False))
        self._running.pop(key, None)
        return EncodedAnswer.of(task.result())

    async def _replay(self, check: bool) -> ReplayReport:
        """Replay in one transaction, so that a crash leaves the live tables as they were."""
        async with self._database.acquire() as connection, connection.transaction():
            if not await connection.fetchval("SELECT pg_try_advisory_xact_lock($1)", _REPLAY_LOCK):
                await asyncio.sleep(ANSWER_SECONDS / 4)
                return ReplayReport(done=False)
            await _create_shadows(connection)
            query = "SELECT position FROM subscribers WHERE name = $1"
            reached = await connection.fetchval(query, ReadModels.name) or 0
            events = await _build(connection, 0, reached)
            # The row lock stops the live subscriber, so that both sets of tables end up at one
            # position. It is taken late, so that the live tables stand still only briefly.
            position = await connection.fetchval(f"{query} FOR UPDATE", ReadModels.name) or 0
            events += await _build(connection, reached, position)
            await _apply_pending_prunes(connection, position)
            comparisons = [await _compare(connection, name) for name in TABLES]
            differences = tuple(difference for difference in comparisons if difference)
            if not check:
                await _swap(connection)
            await connection.execute(f"DROP SCHEMA {SHADOW_SCHEMA} CASCADE")
            await connection.execute(_DELETE_PARKED, _ShadowModels.name)
            return ReplayReport(done=True, events=events, differences=differences)


async def _create_shadows(connection: Connection) -> None:
    await connection.execute(f"CREATE SCHEMA {SHADOW_SCHEMA}")
    for table in TABLES.values():
        shadow = table.to_metadata(MetaData(), schema=SHADOW_SCHEMA)
        await connection.execute(str(CreateTable(shadow).compile(dialect=DIALECT)))
        for index in shadow.indexes:
            await connection.execute(str(CreateIndex(index).compile(dialect=DIALECT)))


class _ShadowModels(ReadModels):
    """The read models under another name, so that the events which a replay parks stay apart."""

    name = "replay"


async def _build(connection: Connection, position: int, until: int) -> int:
    """Project the events after `position`, up to `until`, and return how many there were.

    After a prune, there are fewer events than positions.
    """
    count = 0
    while events := await read_between(connection, position, until, BATCH):
        await handle_or_park(connection, _ShadowModels(SHADOW_SCHEMA), events)
        position = events[-1].position
        count += len(events)
    return count


async def _apply_pending_prunes(connection: Connection, position: int) -> None:
    """Delete from both sets of tables the streams whose tombstones lie after `position`.

    A prune takes its events out of the log before the live tables come to its tombstones. The two
    sets would otherwise differ.
    """
    query = "SELECT stream FROM events WHERE position > $1 AND type = $2"
    pruned = [row["stream"] for row in await connection.fetch(query, position, StreamPruned.type)]
    if pruned:
        await delete_pruned_rows(connection, f"{SHADOW_SCHEMA}.", pruned)
        with suppress(asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
            async with connection.transaction():
                await delete_pruned_rows(connection, "", pruned)


async def _compare(connection: Connection, name: str) -> TableDifference | None:
    """Return how a live table differs from its shadow, or None if the two are equal."""
    columns = [column.name for column in TABLES[name].columns]
    row = f"ROW({', '.join(columns)})::text"
    built = f"SELECT {row} FROM {SHADOW_SCHEMA}.{name}"
    query = "SELECT array_agg(attname) @> $2 FROM pg_attribute WHERE attrelid = to_regclass($1)"
    is_intact = await connection.fetchval(query, name, columns)
    # A live table that is gone, or that lacks a column, counts as empty.
    live = f"SELECT {row} FROM {name}" if is_intact else "SELECT '' WHERE false"
    missing = await _count_except(connection, built, live)
    unexpected = await _count_except(connection, live, built)
    if missing or unexpected or not is_intact:
        return TableDifference(table=name, missing=missing, unexpected=unexpected)
    return None


async def _count_except(connection: Connection, rows: str, other_rows: str) -> int:
    query = f"SELECT count(*) FROM ({rows} EXCEPT {other_rows}) d"
    return int(await connection.fetchval(query, timeout=SLOW_QUERY_SECONDS))


async def _swap(connection: Connection) -> None:
    """Replace the live tables, and their parked events, with those of the replay."""
    live_schema = await connection.fetchval("SELECT quote_ident(current_schema())")
    for name in TABLES:
        await connection.execute(f"DROP TABLE IF EXISTS {name}")
        await connection.execute(f"ALTER TABLE {SHADOW_SCHEMA}.{name} SET SCHEMA {live_schema}")
    # The replay has tried every parked event again, and parked those that still fail.
    await connection.execute(_DELETE_PARKED, ReadModels.name)
    await connection.execute(
        "UPDATE parked_events SET subscriber = $1 WHERE subscriber = $2",
        ReadModels.name,
        _ShadowModels.name,
    )
