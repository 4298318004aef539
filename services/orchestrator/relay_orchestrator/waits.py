"""Offers events to the steps that wait for them.

The table `waits` indexes each open wait by a hash of the values that it matches. The table only
narrows the search, and may still list a step that has timed out. The run's decider has the last
word. `relay_platform.runs.waits` has the hashes and the order of the offers, which runs in the
caller's process share.

A new wait first looks back to its run's start, through a cache of the events that the run has not
used. A wait times out only once the orchestrator has read the log past the deadline.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from relay_domain.runs.state import Run
from relay_orchestrator.backlogs import BacklogCache, BacklogEntry, EventBacklog
from relay_platform.log.event_log import load_cloud_event
from relay_platform.log.runtime import Runtime
from relay_platform.runs.waits import OpenWait, fitting_wait_key, offer_oldest_first, wait_key
from relay_platform.service.platform import Platform
from relay_proto.events.patterns import is_awaitable
from relay_proto.runs.commands import EventOfferResult, OfferEvent
from relay_proto.runs.events import RunEnded, StepAwaitingEvent
from relay_proto.streams import Origin, RecordedEvent, Stream, new_id

RUNS_AT_ONCE = 100
"""The most runs that are offered events at the same time."""


class WaitRow(NamedTuple):
    """A row of the table `waits`: one step that waits for an event."""

    stream: str
    step: str
    type: str
    paths: list[str]
    """The paths in an event that the step compares."""
    key: str
    """A hash of the values at those paths. Each matching event has the same hash."""
    since: int
    """The position of the run's start."""
    opened: int
    """The position of the event that opened the wait."""


_COLUMNS = ", ".join(WaitRow._fields)


class WaitMatcher:
    """Keeps the table `waits`, and offers each event to the runs whose waits it matches."""

    def __init__(self, platform: Platform, runtime: Runtime) -> None:
        self._platform = platform
        self._runtime = runtime
        self._database = platform.database
        self._run_limit = asyncio.Semaphore(RUNS_AT_ONCE)
        self._backlogs = BacklogCache()

    async def follow(self, batch: Sequence[RecordedEvent]) -> None:
        """Handle a batch of the log: look back for its new waits, and then offer its events.

        All of this is safe to repeat.
        """
        opened: dict[tuple[str, str], list[WaitRow]] = defaultdict(list)
        for wait in await self.update_table(batch):
            opened[wait.stream, wait.type].append(wait)
        await asyncio.gather(
            *(self._look_back(waits, batch[0].position) for waits in opened.values())
        )
        await self._offer_new_events([event for event in batch if is_awaitable(event.type)])

    async def update_table(self, batch: Sequence[RecordedEvent]) -> list[WaitRow]:
        """Add the batch's new waits to the table and return them. Drop those of ended runs."""
        opening: dict[str, list[RecordedEvent]] = defaultdict(list)
        ended = []
        for recorded in batch:
            if recorded.type == StepAwaitingEvent.type:
                opening[recorded.stream].append(recorded)
            elif recorded.type == RunEnded.type:
                opening.pop(recorded.stream, None)
                ended.append(recorded.stream)
        if ended:
            await self._database.execute("DELETE FROM waits WHERE stream = ANY($1)", ended)
        waits = []
        for stream, events in opening.items():
            [started] = await self._platform.log.read_stream(stream, 0, 1)
            waits += [_wait_row(recorded, started.position) for recorded in events]
        if waits:
            await self._database.executemany(
                f"INSERT INTO waits ({_COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7)"
                " ON CONFLICT (stream, step) DO UPDATE SET paths = $4, key = $5, opened = $7",
                waits,
            )
        return waits

    async def _look_back(self, waits: list[WaitRow], before: int) -> None:
        """Offer the events since a run began to its new waits for one event type."""
        paths = frozenset(tuple(wait.paths) for wait in waits)
        async with self._run_limit:
            with self._backlogs.borrow(waits[0].since, waits[0].type, paths) as backlog:
                await self._offer_backlog(backlog, waits, before)

    async def _offer_backlog(
        self, backlog: EventBacklog, waits: list[WaitRow], before: int
    ) -> None:
        """Alternate between offering cached events and reading more, until no wait is left."""
        stream = Stream.of(waits[0].stream)
        event_type = waits[0].type
        offered = waits[0].since
        shapes = {(stream.workspace, event_type, paths) for paths in backlog.shapes}
        read = partial(self._platform.log.read_awaitable, stream.workspace, event_type)

        def fitting(run: Run) -> list[BacklogEntry]:
            return backlog.oldest({wait.key for wait in waits}, run.heard, offered, len(waits))

        def unused(run: Run) -> list[RecordedEvent]:
            return [event for event in page if event.key not in run.heard]

        while waits:
            if entries := await self._runtime.read(stream, fitting):
                events: dict[str, list[RecordedEvent]] = defaultdict(list)
                for entry in entries:
                    events[entry.wait_key] += await read(entry.position - 1, entry.position + 1)
                waits = await self._offer(waits, events)
                offered = entries[-1].position
            elif page := await read(backlog.through, before):
                keyed = await self._index_by_match_key(
                    await self._runtime.read(stream, unused), shapes
                )
                self._backlogs.make_room(backlog)
                backlog.extend(keyed, through=page[-1].position)
            else:
                break

    async def _offer_new_events(self, batch: Sequence[RecordedEvent]) -> None:
        kinds = {(Stream.of(event.stream).workspace, event.type) for event in batch}
        if not kinds:
            return
        shapes = await self._database.fetch(
            "SELECT DISTINCT workspace, type, paths FROM waits"
            " JOIN unnest($1::text[], $2::text[]) AS k (workspace, type) USING (workspace, type)"
            # A run that is half imported takes no append, and would hold up every workspace.
            " WHERE NOT EXISTS (SELECT FROM imports i WHERE i.workspace = k.workspace"
            "                   AND NOT finished)",
            *zip(*kinds, strict=True),
        )
        wanted = {(workspace, event_type, tuple(paths)) for workspace, event_type, paths in shapes}
        events = await self._index_by_match_key(batch, wanted)
        if not events:
            return
        by_run: dict[str, list[WaitRow]] = defaultdict(list)
        query = f"SELECT {_COLUMNS} FROM waits WHERE key = ANY($1) ORDER BY opened"
        for row in await self._database.fetch(query, list(events)):
            by_run[row["stream"]].append(WaitRow(*row))

        async def offer(waits: list[WaitRow]) -> None:
            async with self._run_limit:
                await self._offer(waits, events)

        await asyncio.gather(*map(offer, by_run.values()))

    async def _index_by_match_key(
        self, batch: Sequence[RecordedEvent], shapes: set[tuple[str, str, tuple[str, ...]]]
    ) -> dict[str, list[RecordedEvent]]:
        """Group events by their key, once for each set of paths that some wait compares."""
        paths_of: dict[tuple[str, str], list[tuple[str, ...]]] = defaultdict(list)
        for workspace, event_type, paths in shapes:
            paths_of[workspace, event_type].append(paths)
        keyed: dict[str, list[RecordedEvent]] = defaultdict(list)
        for recorded in batch:
            kind = (Stream.of(recorded.stream).workspace, recorded.type)
            if kind in paths_of:
                event = (await load_cloud_event(self._platform.stores, recorded)).value
                for paths in paths_of[kind]:
                    if key := fitting_wait_key(*kind, event, paths):
                        keyed[key].append(recorded)
        return dict(keyed)

    async def _offer(
        self, waits: list[WaitRow], events: Mapping[str, list[RecordedEvent]]
    ) -> list[WaitRow]:
        """Offer events to one run's waits, the oldest first. Return the waits that stay open."""
        stream = Stream.of(waits[0].stream)
        since_start = {
            key: [event for event in events.get(key, ()) if event.position > waits[0].since]
            for key in {wait.key for wait in waits}
        }
        closed = await offer_oldest_first(
            [OpenWait(wait.step, wait.key, wait.opened) for wait in waits],
            since_start,
            partial(self._offer_event, stream),
        )
        if closed:
            query = "DELETE FROM waits WHERE stream = $1 AND step = ANY($2)"
            await self._database.execute(query, stream.key, list(closed))
        return [wait for wait in waits if wait.step not in closed]

    async def _offer_event(
        self, stream: Stream, recorded: RecordedEvent, steps: list[str]
    ) -> EventOfferResult:
        offer = OfferEvent(
            run_id=stream.id,
            steps=tuple(steps),
            key=recorded.key,
            received_at=recorded.time,
            event=await load_cloud_event(self._platform.stores, recorded),
        )
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="orchestrator")
        answer = await self._runtime.execute(origin, offer, stream)
        return EventOfferResult.model_validate_json(answer.body)


def _wait_row(recorded: RecordedEvent, since: int) -> WaitRow:
    event = recorded.event()
    assert isinstance(event, StepAwaitingEvent)
    key = wait_key(Stream.of(recorded.stream).workspace, event.event, event.match)
    paths = sorted(event.match)
    return WaitRow(recorded.stream, event.step, event.event, paths, key, since, recorded.position)
