"""Building the read models again from the log, in shadow tables, while the live ones go on."""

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

SHADOW = "relay_replay"
PATIENCE_SECONDS = 2
"""Under the bus's timeout. A longer replay goes on, and its caller asks again."""
_REPLAY_LOCK = 7_365_290_003
_FORGET_PARKED = "DELETE FROM parked_events WHERE subscriber = $1"


class ReplayHandler:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._under_way: dict[tuple[str, bool], asyncio.Task[ReplayReport]] = {}

    async def handle(self, origin: Origin, command: Replay) -> EncodedAnswer:
        key = (origin.id, command.check)
        if key not in self._under_way:
            self._under_way[key] = asyncio.create_task(self._replay(command.check))
        task = self._under_way[key]
        await asyncio.wait([task], timeout=PATIENCE_SECONDS)
        if not task.done():
            return EncodedAnswer.of(ReplayReport(done=False))
        self._under_way.pop(key, None)
        return EncodedAnswer.of(task.result())

    async def _replay(self, check: bool) -> ReplayReport:
        """One transaction, so that a crash at any point leaves the live tables as they were."""
        async with self._database.acquire() as connection, connection.transaction():
            if not await connection.fetchval("SELECT pg_try_advisory_xact_lock($1)", _REPLAY_LOCK):
                await asyncio.sleep(PATIENCE_SECONDS / 4)
                return ReplayReport(done=False)
            await _create_shadows(connection)
            live = "SELECT position FROM subscribers WHERE name = $1"
            reached = await connection.fetchval(live, ReadModels.name) or 0
            events = await _build(connection, 0, reached)
            # From here on the live tables stand still, so that both are at one position.
            position = await connection.fetchval(f"{live} FOR UPDATE", ReadModels.name) or 0
            events += await _build(connection, reached, position)
            await _forget_ahead(connection, position)
            differences = [found for name in TABLES if (found := await _compare(connection, name))]
            if not check:
                await _swap(connection)
            await connection.execute(f"DROP SCHEMA {SHADOW} CASCADE")
            await connection.execute(_FORGET_PARKED, _Shadows.name)
            return ReplayReport(done=True, events=events, differences=tuple(differences))


async def _create_shadows(connection: Connection) -> None:
    await connection.execute(f"CREATE SCHEMA {SHADOW}")
    for table in TABLES.values():
        shadow = table.to_metadata(MetaData(), schema=SHADOW)
        await connection.execute(str(CreateTable(shadow).compile(dialect=DIALECT)))
        for index in shadow.indexes:
            await connection.execute(str(CreateIndex(index).compile(dialect=DIALECT)))


class _Shadows(ReadModels):
    name = "replay"


async def _build(connection: Connection, position: int, until: int) -> int:
    """Gives the number of events. After a prune, there are fewer than positions."""
    count = 0
    while events := await read_between(connection, position, until, BATCH):
        await handle_or_park(connection, _Shadows(SHADOW), events)
        position, count = events[-1].position, count + len(events)
    return count


async def _forget_ahead(connection: Connection, position: int) -> None:
    """A prune takes its events out of the log before the live tables come to its tombstones."""
    query = "SELECT stream FROM events WHERE position > $1 AND type = $2"
    if pruned := [key for (key,) in await connection.fetch(query, position, StreamPruned.type)]:
        await delete_pruned_rows(connection, f"{SHADOW}.", pruned)
        with suppress(asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
            async with connection.transaction():
                await delete_pruned_rows(connection, "", pruned)


async def _compare(connection: Connection, name: str) -> TableDifference | None:
    columns = [column.name for column in TABLES[name].columns]
    row = f"ROW({', '.join(columns)})::text"
    built = f"SELECT {row} FROM {SHADOW}.{name}"
    query = "SELECT array_agg(attname) @> $2 FROM pg_attribute WHERE attrelid = to_regclass($1)"
    whole = await connection.fetchval(query, name, columns)
    live = f"SELECT {row} FROM {name}" if whole else "SELECT '' WHERE false"
    missing, unexpected = [
        await connection.fetchval(
            f"SELECT count(*) FROM ({one} EXCEPT {other}) d", timeout=SLOW_QUERY_SECONDS
        )
        for one, other in ((built, live), (live, built))
    ]
    if missing or unexpected or not whole:
        return TableDifference(table=name, missing=missing, unexpected=unexpected)
    return None


async def _swap(connection: Connection) -> None:
    home = await connection.fetchval("SELECT quote_ident(current_schema())")
    for name in TABLES:
        await connection.execute(f"DROP TABLE IF EXISTS {name}")
        await connection.execute(f"ALTER TABLE {SHADOW}.{name} SET SCHEMA {home}")
    # The replay has tried every parked event again, and parked those that still fail.
    await connection.execute(_FORGET_PARKED, ReadModels.name)
    await connection.execute(
        "UPDATE parked_events SET subscriber = $1 WHERE subscriber = $2",
        *(ReadModels.name, _Shadows.name),
    )
