"""The event log in Postgres: appending to streams, and reading them back.

Appends that wait at the same time go out as one statement, and share one sync (group commit). The
SQL function `append`, in the migrations, checks each one's versions and command id.

One append's conflict does not fail the others. After a group of eight or more, the next group
gathers for 8 ms. A prune appends each tombstone above every position that it deleted, in the same
statement, so a cached state's append conflicts. Readers pass over the gaps.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from relay_platform.log.stores import Append, AppendRejection, StoredAnswer, Stores, encode_event
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.database import Connection, Database, as_columns
from relay_platform.tasks import BackgroundTasks
from relay_proto.content import Content
from relay_proto.errors import Unavailable
from relay_proto.events.cloudevents import EventReceived, encode_cloud_event, encode_inbound
from relay_proto.events.patterns import BOOKKEEPING_PATTERN
from relay_proto.streams import Origin, RecordedEvent, Stream
from relay_proto.subjects import CommitHint

MAX_GROUP = 256
"""The most appends in one statement."""
BUSY_GROUP = 8
GATHER_SECONDS = 0.008
"""The pause after a group of `BUSY_GROUP` or more, in which the next group gathers.

A quiet log never waits.
"""
PAGE = 200
"""The most events that a filtered read returns."""
SCANNED = 2000
"""The most positions that such a read looks at, going forwards."""
SCANNED_BACKWARDS = 200_000
"""Events in one read, and positions that it looks at."""
ANSWERS_KEPT = timedelta(days=7)
"""How long a command's answer is kept, and so how long a repeat is recognised."""

_APPEND = f"SELECT * FROM append({', '.join(f'${n}' for n in range(1, 26))})"
_READ = """
    SELECT position, stream, version, type, schema_version, time, command_id, actor, traceparent,
           imported, data
    FROM events
"""
_SUBJECT_SQL = """CASE WHEN starts_with(stream, 'inbound/')
    THEN (convert_from(data, 'UTF8')::json)->'attributes'->>'subject'
    ELSE split_part(stream, '/', 2) END"""


class EventFilter(NamedTuple):
    """Selects some of a workspace's events. A field that is left empty rules nothing out."""

    workspace: str
    categories: Sequence[str] = ()
    types: Sequence[str] = ()
    """Each is an event type, or the start of one followed by `*`."""
    subject: str | None = None
    """The CloudEvent's `subject`, which for Relay's own events is the stream's id."""

    def as_sql(self, first: int) -> tuple[str, list[Any]]:
        """Return an SQL condition and its arguments, with placeholders from `$first` on."""
        # Every type is compared as a prefix. No type has a line break, so a prefix that ends in
        # one matches only that whole type.
        prefixes = [
            pattern[:-1] if pattern.endswith("*") else f"{pattern}\n" for pattern in self.types
        ]
        values = {
            "workspace = ${}": self.workspace,
            "split_part(stream, '/', 1) = ANY(${})": self.categories,
            "(type || chr(10)) ^@ ANY(${})": prefixes,
            f"{_SUBJECT_SQL} = ${{}}": self.subject,
        }
        given = {condition: value for condition, value in values.items() if value}
        numbered = (condition.format(number) for number, condition in enumerate(given, start=first))
        return " AND ".join(numbered), list(given.values())


class StreamStatus(NamedTuple):
    """A stream's version, whether it has ended, and whether it has ended or paused."""

    version: int
    closed: bool
    resting: bool


class EventPage(NamedTuple):
    """The result of a read that scans a limited range of positions."""

    events: list[RecordedEvent]
    end: int
    """The last position that was looked at. The next read goes on from there."""


class _PendingAppend(NamedTuple):
    append: Append
    encoded: list[list[bytes]]
    result: asyncio.Future[int | AppendRejection]


class EventLog:
    """The Postgres implementation of `LogStore`, with the reads that services need besides.

    `announce` is called after each group's commit, to tell the other processes.
    """

    def __init__(
        self, database: Database, announce: Callable[[CommitHint], Awaitable[None]]
    ) -> None:
        self._database = database
        self._announce = announce
        self._pending: list[_PendingAppend] = []
        self._writing = False
        self._tasks = BackgroundTasks()

    async def append(self, append: Append) -> int | AppendRejection:
        """Store an append with the next group, and return a position or the rejection."""
        encoded = [[encode_event(event) for event in change.events] for change in append.changes]
        pending = _PendingAppend(append, encoded, asyncio.get_running_loop().create_future())
        self._pending.append(pending)
        if not self._writing:
            self._writing = True
            self._tasks.start(self._write_all())
        return await pending.result

    async def read_stream(self, stream: str, after: int, limit: int = 1000) -> list[RecordedEvent]:
        """Return up to `limit` events of a stream, in order, that follow version `after`."""
        query = f"{_READ} WHERE stream = $1 AND version > $2 ORDER BY version LIMIT $3"
        rows = await self._database.fetch(query, stream, after, limit)
        return [RecordedEvent(*row) for row in rows]

    async def head(self) -> int:
        """Return the position of the newest event, or 0."""
        head: int = await self._database.fetchval("SELECT coalesce(max(position), 0) FROM events")
        return head

    async def status_of(self, stream: str) -> StreamStatus:
        """Return a stream's status. A stream with no events has version 0."""
        query = "SELECT version, closed, resting FROM streams WHERE stream = $1"
        row = await self._database.fetchrow(query, stream)
        return StreamStatus(*row) if row else StreamStatus(version=0, closed=False, resting=False)

    async def versions_of(self, streams: Sequence[str]) -> dict[str, int]:
        """Return the version of each of these streams that exists."""
        query = "SELECT stream, version FROM streams WHERE stream = ANY($1)"
        return {row[0]: row[1] for row in await self._database.fetch(query, streams)}

    async def read_workspace(self, event_filter: EventFilter, after: int, until: int) -> EventPage:
        """Return the matching events among the next few positions after `after`."""
        until = min(until, after + SCANNED)
        conditions, arguments = event_filter.as_sql(first=3)
        query = f"{_READ} WHERE position > $1 AND position <= $2 AND {conditions} ORDER BY position"
        rows = await self._database.fetch(f"{query} LIMIT {PAGE}", after, until, *arguments)
        end = rows[-1]["position"] if len(rows) == PAGE else until
        return EventPage([RecordedEvent(*row) for row in rows], end)

    async def read_backwards(self, event_filter: EventFilter, before: int, limit: int) -> EventPage:
        """Return the matching events below position `before`, newest first.

        The read looks only so far back, so a short page need not be the last.
        """
        lowest = max(before - SCANNED_BACKWARDS, 1)
        conditions, arguments = event_filter.as_sql(first=3)
        query = (
            f"{_READ} WHERE position < $1 AND position >= $2 AND {conditions}"
            f" ORDER BY position DESC LIMIT {limit}"
        )
        rows = await self._database.fetch(query, before, lowest, *arguments)
        end = rows[-1]["position"] if len(rows) == limit else lowest
        return EventPage([RecordedEvent(*row) for row in rows], end)

    async def read_awaitable(
        self, workspace: str, event_type: str, after: int, before: int
    ) -> list[RecordedEvent]:
        """Return a page of the events of one type between two positions, for a `wait` step."""
        rows = await self._database.fetch(
            f"{_READ} WHERE (workspace, type) = ($1, $2) AND position > $3 AND position < $4"
            f" AND type !~ '{BOOKKEEPING_PATTERN}' ORDER BY position LIMIT {PAGE}",
            workspace,
            event_type,
            after,
            before,
        )
        return [RecordedEvent(*row) for row in rows]

    async def last_events_of_open_streams(
        self, category: str, workspace: str | None = None, id: str = ""
    ) -> list[RecordedEvent]:
        """Return the last event of each stream of a category that has not ended.

        The result is not paged, so use this only for categories that have few streams.
        """
        start = f"{category}/{id}/" if id else f"{category}/"
        rows = await self._database.fetch(
            f"{_READ} JOIN (SELECT stream, version FROM streams WHERE stream > $1 AND stream < $2"
            " AND NOT closed AND coalesce(split_part(stream, '/', 3) = $3, true)) AS open"
            " USING (stream, version)",
            start,
            f"{start}~",
            workspace,
        )
        return sorted(RecordedEvent(*row) for row in rows)

    async def stored_answer(self, origin: Origin) -> StoredAnswer | None:
        """Return the answer of the command that had this origin's id, if it is still kept."""
        row = await self._database.fetchrow(
            "SELECT digest, answer, position FROM commands"
            " WHERE (workspace, actor, id) = ($1, $2, $3)",
            origin.workspace,
            origin.actor,
            origin.id,
        )
        return StoredAnswer(*row) if row else None

    async def forget_old_answers(self) -> None:
        """Delete the answers that are older than `ANSWERS_KEPT`."""
        query = "DELETE FROM commands WHERE time < now() - $1::interval"
        await self._database.execute(query, ANSWERS_KEPT)

    async def _write_all(self) -> None:
        try:
            while self._pending:
                group = self._pending[:MAX_GROUP]
                self._pending = self._pending[MAX_GROUP:]
                await self._write(group)
                if len(group) >= BUSY_GROUP and len(self._pending) < MAX_GROUP:
                    await asyncio.sleep(GATHER_SECONDS)
        finally:
            self._writing = False

    async def _write(self, group: list[_PendingAppend]) -> None:
        """Append one group, give each waiting caller its result, and announce the commit."""
        try:
            [(rejections, head)] = await self._database.fetch(_APPEND, *_append_arguments(group))
        except Exception as error:
            if len(group) > 1 and not isinstance(error, OUTAGE_ERRORS):
                # One bad row, or one id sent twice, must not fail the others.
                for pending in group:
                    await self._write([pending])
                return
            for pending in group:
                if not pending.result.cancelled():
                    pending.result.set_exception(_as_unavailable_if_outage(error))
            return
        for pending, rejection in zip(group, rejections, strict=True):
            if not pending.result.cancelled():
                pending.result.set_result(rejection or head)
        stored = (
            pending.append
            for pending, rejection in zip(group, rejections, strict=True)
            if not rejection
        )
        if grown := [change for append in stored for change in append.changes if change.events]:
            versions = {
                change.stream: change.expected_version + len(change.events) for change in grown
            }
            resting = [change.stream for change in grown if change.schedule.resting]
            await self._announce(CommitHint(versions=versions, resting=resting))


async def read_between(
    connection: Connection, after: int, until: int, limit: int, condition: str = "true"
) -> list[RecordedEvent]:
    """Return up to `limit` events that meet an SQL condition, from after `after` to `until`.

    Positions commit in order, so a reader at N has missed nothing below N. Only a prune leaves a
    gap.
    """
    query = f"{_READ} WHERE position > $1 AND position <= $2 AND ({condition}) ORDER BY position"
    rows = await connection.fetch(f"{query} LIMIT {limit}", after, until)
    return [RecordedEvent(*row) for row in rows]


async def load_cloud_event(stores: Stores, recorded: RecordedEvent) -> Content:
    """Return a recorded event as a CloudEvent, with all of its data, however large."""
    if not recorded.is_inbound:
        return Content(text=encode_cloud_event(recorded).decode())
    received = EventReceived.model_validate_json(recorded.data)
    await stores.attach(Stream.of(recorded.stream).workspace, filter(None, received.contents()))
    return Content(text=encode_inbound(recorded, received).decode())


def _as_unavailable_if_outage(error: Exception) -> Exception:
    if isinstance(error, OUTAGE_ERRORS):
        return Unavailable(f"Postgres did not answer: {error!r}.")
    return error


def _append_arguments(group: list[_PendingAppend]) -> list[Sequence[Any]]:
    """Build the arguments of the SQL function `append`: four tables, as one array for each column.

    `number` ties each row of streams, events and blobs to its command.
    """
    commands, streams, events, blobs = [], [], [], []
    for number, (append, encoded, _) in enumerate(group, start=1):
        origin = append.origin
        command_key = (origin.workspace, origin.actor, origin.id)
        commands.append(
            (
                *command_key,
                append.digest,
                append.answer,
                append.traceparent,
                append.time,
                append.woken,
            )
        )
        for change, event_data in zip(append.changes, encoded, strict=True):
            stream, version, new_events, schedule = change
            holders = " ".join(schedule.holders)
            scheduling = (schedule.wake_at, holders, schedule.closed, schedule.resting)
            sealed = origin.sealed if new_events and stream == append.changes[0].stream else None
            new_version = version + len(new_events)
            streams.append((number, stream, version, new_version, *scheduling, sealed))
            for index, event in enumerate(new_events):
                type_and_schema = (event.stored_type, event.schema_version())
                events.append(
                    (number, stream, version + index + 1, *type_and_schema, event_data[index])
                )
                blobs += [(number, sha256) for sha256 in event.blobs()]
    return [
        *as_columns(commands, 8),
        *as_columns(streams, 9),
        *as_columns(events, 6),
        *as_columns(blobs, 2),
    ]
