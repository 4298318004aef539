"""The event log. Appends that wait together go out as one statement, and one sync."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from relay_platform.log.stores import Append, AppendRejection, StoredAnswer, Stores, encode_event
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.postgres.database import Connection, Database
from relay_platform.tasks import BackgroundTasks
from relay_proto.content import Content
from relay_proto.errors import Unavailable
from relay_proto.events.cloudevents import EventReceived, encode_cloud_event, encode_inbound
from relay_proto.events.patterns import BOOKKEEPING_PATTERN
from relay_proto.streams import Origin, RecordedEvent, Stream
from relay_proto.subjects import CommitHint

_SUBJECT = """CASE WHEN starts_with(stream, 'inbound/')
    THEN (convert_from(data, 'UTF8')::json)->'attributes'->>'subject'
    ELSE split_part(stream, '/', 2) END"""


class EventFilter(NamedTuple):
    """What is left empty rules nothing out."""

    workspace: str
    categories: Sequence[str] = ()
    types: Sequence[str] = ()
    """Each a type, or the start of one and then `*`."""
    subject: str | None = None

    def as_sql(self, first: int) -> tuple[str, list[Any]]:
        """With placeholders from `$first` on."""
        # No type has a line break, so one at the end turns a prefix into a whole.
        starts = [one[:-1] if one.endswith("*") else f"{one}\n" for one in self.types]
        tests = {
            "workspace = ${}": self.workspace,
            "split_part(stream, '/', 1) = ANY(${})": self.categories,
            "(type || chr(10)) ^@ ANY(${})": starts,
            f"{_SUBJECT} = ${{}}": self.subject,
        }
        given = {test: value for test, value in tests.items() if value}
        numbered = (test.format(number) for number, test in enumerate(given, start=first))
        return " AND ".join(numbered), list(given.values())


async def load_cloud_event(stores: Stores, recorded: RecordedEvent) -> Content:
    """With all the data of an event from outside, however large."""
    if not recorded.is_inbound:
        return Content(text=encode_cloud_event(recorded).decode())
    received = EventReceived.model_validate_json(recorded.data)
    await stores.attach(Stream.of(recorded.stream).workspace, filter(None, received.contents()))
    return Content(text=encode_inbound(recorded, received).decode())


MAX_GROUP = 256
BUSY_GROUP, GATHER_SECONDS = 8, 0.008
"""After a group this big, the next one gets a moment to gather. A quiet log never waits."""
PAGE, SCANNED, SCANNED_BACKWARDS = 200, 2000, 200_000
"""Events in one read, and positions that it looks at."""
ANSWERS_KEPT = timedelta(days=7)

_APPEND = f"SELECT * FROM append({', '.join(f'${n}' for n in range(1, 26))})"
_READ = """
    SELECT position, stream, version, type, schema_version, time, command_id, actor, traceparent,
           imported, data
    FROM events
"""


class StreamStatus(NamedTuple):
    version: int
    closed: bool
    resting: bool


class EventPage(NamedTuple):
    events: list[RecordedEvent]
    end: int
    """The last position that was looked at."""


class _Waiting(NamedTuple):
    append: Append
    encoded: list[list[bytes]]
    result: asyncio.Future[int | AppendRejection]


class EventLog:
    def __init__(
        self, database: Database, announce: Callable[[CommitHint], Awaitable[None]]
    ) -> None:
        self._database = database
        self._announce = announce
        self._waiting: list[_Waiting] = []
        self._writing = False
        self._tasks = BackgroundTasks()

    async def append(self, append: Append) -> int | AppendRejection:
        encoded = [[encode_event(event) for event in change.events] for change in append.changes]
        waiting = _Waiting(append, encoded, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if not self._writing:
            self._writing = True
            self._tasks.start(self._write_all())
        return await waiting.result

    async def read_stream(self, stream: str, after: int, limit: int = 1000) -> list[RecordedEvent]:
        query = f"{_READ} WHERE stream = $1 AND version > $2 ORDER BY version LIMIT $3"
        return [
            RecordedEvent(*row) for row in await self._database.fetch(query, stream, after, limit)
        ]

    async def head(self) -> int:
        head: int = await self._database.fetchval("SELECT coalesce(max(position), 0) FROM events")
        return head

    async def status_of(self, stream: str) -> StreamStatus:
        query = "SELECT version, closed, resting FROM streams WHERE stream = $1"
        return StreamStatus(*(await self._database.fetchrow(query, stream) or (0, False, False)))

    async def versions_of(self, streams: Sequence[str]) -> dict[str, int]:
        query = "SELECT stream, version FROM streams WHERE stream = ANY($1)"
        return {row[0]: row[1] for row in await self._database.fetch(query, streams)}

    async def read_workspace(self, choice: EventFilter, after: int, until: int) -> EventPage:
        """The chosen events among the next few positions. Go on after the page's `end`."""
        until = min(until, after + SCANNED)
        tests, arguments = choice.as_sql(first=3)
        query = f"{_READ} WHERE position > $1 AND position <= $2 AND {tests} ORDER BY position"
        rows = await self._database.fetch(f"{query} LIMIT {PAGE}", after, until, *arguments)
        end = rows[-1]["position"] if len(rows) == PAGE else until
        return EventPage([RecordedEvent(*row) for row in rows], end)

    async def read_backwards(self, choice: EventFilter, before: int, limit: int) -> EventPage:
        """The newest first. It looks only so far, so a page may be short and not the last."""
        floor = max(before - SCANNED_BACKWARDS, 1)
        tests, arguments = choice.as_sql(first=3)
        query = f"{_READ} WHERE position < $1 AND position >= $2 AND {tests} ORDER BY position DESC"
        rows = await self._database.fetch(f"{query} LIMIT {limit}", before, floor, *arguments)
        end = rows[-1]["position"] if len(rows) == limit else floor
        return EventPage([RecordedEvent(*row) for row in rows], end)

    async def read_awaitable(
        self, workspace: str, event_type: str, after: int, before: int
    ) -> list[RecordedEvent]:
        rows = await self._database.fetch(
            f"{_READ} WHERE (workspace, type) = ($1, $2) AND position > $3 AND position < $4"
            f" AND type !~ '{BOOKKEEPING_PATTERN}' ORDER BY position LIMIT {PAGE}",
            *(workspace, event_type, after, before),
        )
        return [RecordedEvent(*row) for row in rows]

    async def last_events_of_open_streams(
        self, category: str, workspace: str | None = None, id: str = ""
    ) -> list[RecordedEvent]:
        """The last event of each stream that is not closed. For categories that have few."""
        start = f"{category}/{id}/" if id else f"{category}/"
        rows = await self._database.fetch(
            f"{_READ} JOIN (SELECT stream, version FROM streams WHERE stream > $1 AND stream < $2"
            " AND NOT closed AND coalesce(split_part(stream, '/', 3) = $3, true)) AS open"
            " USING (stream, version)",
            *(start, f"{start}~", workspace),
        )
        return sorted(RecordedEvent(*row) for row in rows)

    async def stored_answer(self, origin: Origin) -> StoredAnswer | None:
        row = await self._database.fetchrow(
            "SELECT digest, answer, position FROM commands"
            " WHERE (workspace, actor, id) = ($1, $2, $3)",
            *(origin.workspace, origin.actor, origin.id),
        )
        return StoredAnswer(*row) if row else None

    async def forget_old_answers(self) -> None:
        query = "DELETE FROM commands WHERE time < now() - $1::interval"
        await self._database.execute(query, ANSWERS_KEPT)

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting[:MAX_GROUP], self._waiting[MAX_GROUP:]
                await self._write(group)
                if len(group) >= BUSY_GROUP and len(self._waiting) < MAX_GROUP:
                    await asyncio.sleep(GATHER_SECONDS)
        finally:
            self._writing = False

    async def _write(self, group: list[_Waiting]) -> None:
        try:
            [(verdicts, head)] = await self._database.fetch(_APPEND, *_columns(group))
        except Exception as error:
            if len(group) > 1 and not isinstance(error, OUTAGE_ERRORS):
                # One bad row, or one id sent twice, must not fail the others.
                for waiting in group:
                    await self._write([waiting])
                return
            for waiting in group:
                if not waiting.result.cancelled():
                    waiting.result.set_exception(_as_raised(error))
            return
        for waiting, verdict in zip(group, verdicts, strict=True):
            if not waiting.result.cancelled():
                waiting.result.set_result(verdict or head)
        stored = (w.append for w, verdict in zip(group, verdicts, strict=True) if not verdict)
        if grown := [change for append in stored for change in append.changes if change.events]:
            versions = {c.stream: c.expected_version + len(c.events) for c in grown}
            resting = [change.stream for change in grown if change.schedule.resting]
            await self._announce(CommitHint(versions=versions, resting=resting))


async def read_between(
    connection: Connection, after: int, until: int, limit: int, condition: str = "true"
) -> list[RecordedEvent]:
    """Positions commit in order, so a reader at N has missed nothing below it. A gap is a prune."""
    query = f"{_READ} WHERE position > $1 AND position <= $2 AND ({condition}) ORDER BY position"
    return [
        RecordedEvent(*row)
        for row in await connection.fetch(f"{query} LIMIT {limit}", after, until)
    ]


def _as_raised(error: Exception) -> Exception:
    return (
        Unavailable(f"Postgres did not answer: {error!r}.")
        if isinstance(error, OUTAGE_ERRORS)
        else error
    )


def _columns(group: list[_Waiting]) -> list[Sequence[Any]]:
    """The arguments of the `append` function."""
    commands, streams, events, blobs = [], [], [], []
    for number, (append, encoded, _) in enumerate(group, start=1):
        origin = append.origin
        who = (origin.workspace, origin.actor, origin.id)
        commands.append(
            (*who, append.digest, append.answer, append.traceparent, append.time, append.woken)
        )
        for (stream, version, new, attention), data in zip(append.changes, encoded, strict=True):
            needs = (
                attention.wake_at,
                " ".join(attention.holders),
                attention.closed,
                attention.resting,
            )
            sealed = origin.sealed if new and stream == append.changes[0].stream else None
            streams.append((number, stream, version, version + len(new), *needs, sealed))
            for at, event in enumerate(new):
                kind = (event.stored_type, event.schema_version())
                events.append((number, stream, version + at + 1, *kind, data[at]))
                blobs += [(number, sha256) for sha256 in event.blobs()]
    tables: list[tuple[Sequence[Sequence[Any]], int]]
    tables = [(commands, 8), (streams, 9), (events, 6), (blobs, 2)]
    return [[row[column] for row in rows] for rows, width in tables for column in range(width)]
