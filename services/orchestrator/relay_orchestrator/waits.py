"""Bringing events to the steps that wait for them.

The table `waits` only narrows the search, and may keep a step that has timed out. The run decides.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import to_json

from relay_domain.runs.state import Run
from relay_orchestrator.backlogs import BacklogCache, BacklogEntry, EventBacklog
from relay_platform.log.event_log import load_cloud_event
from relay_platform.log.runtime import Runtime
from relay_platform.service.platform import Platform
from relay_proto.events.patterns import as_text, is_awaitable, value_at
from relay_proto.runs.commands import EventOfferResult, OfferEvent
from relay_proto.runs.events import RunEnded, StepAwaitingEvent
from relay_proto.streams import Origin, RecordedEvent, Stream, new_id

RUNS_AT_ONCE, OFFERED_AT_ONCE = 100, 10


class WaitRow(NamedTuple):
    stream: str
    step: str
    type: str
    paths: list[str]
    key: str
    """The same as that of each event that fits it."""
    since: int
    """The position of the run's start."""
    opened: int


_COLUMNS = ", ".join(WaitRow._fields)


class WaitMatcher:
    def __init__(self, platform: Platform, runtime: Runtime) -> None:
        self._platform, self._runtime = platform, runtime
        self._database = platform.database
        self._room = asyncio.Semaphore(RUNS_AT_ONCE)
        self._backlogs = BacklogCache()

    async def follow(self, batch: Sequence[RecordedEvent]) -> None:
        """All of it is safe to repeat."""
        opened: dict[tuple[str, str], list[WaitRow]] = defaultdict(list)
        for wait in await self.keep_table(batch):
            opened[wait.stream, wait.type].append(wait)
        await asyncio.gather(*(self._look_back(w, batch[0].position) for w in opened.values()))
        await self._hand_out([event for event in batch if is_awaitable(event.type)])

    async def keep_table(self, batch: Sequence[RecordedEvent]) -> list[WaitRow]:
        """Gives the waits that the batch has opened."""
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
        """For waits of one run and one type: the events since the run began."""
        paths = frozenset(tuple(wait.paths) for wait in waits)
        async with self._room:
            with self._backlogs.borrow(waits[0].since, waits[0].type, paths) as backlog:
                await self._go_through(backlog, waits, before)

    async def _go_through(self, backlog: EventBacklog, waits: list[WaitRow], before: int) -> None:
        stream, event_type, offered = Stream.of(waits[0].stream), waits[0].type, waits[0].since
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
                waits, offered = await self._offer(waits, events), entries[-1].position
            elif page := await read(backlog.through, before):
                keyed = await self._keyed(await self._runtime.read(stream, unused), shapes)
                self._backlogs.make_room(backlog)
                backlog.extend(keyed, through=page[-1].position)
            else:
                break

    async def _hand_out(self, batch: Sequence[RecordedEvent]) -> None:
        if not (kinds := {(Stream.of(event.stream).workspace, event.type) for event in batch}):
            return
        shapes = await self._database.fetch(
            "SELECT DISTINCT workspace, type, paths FROM waits"
            " JOIN unnest($1::text[], $2::text[]) AS k (workspace, type) USING (workspace, type)"
            # A run that is half imported takes no append, and would hold up every workspace.
            " WHERE NOT EXISTS (SELECT FROM imports i WHERE i.workspace = k.workspace"
            "                   AND NOT finished)",
            *zip(*kinds, strict=True),
        )
        if not (events := await self._keyed(batch, {(w, t, tuple(p)) for w, t, p in shapes})):
            return
        by_run: dict[str, list[WaitRow]] = defaultdict(list)
        query = f"SELECT {_COLUMNS} FROM waits WHERE key = ANY($1) ORDER BY opened"
        for row in await self._database.fetch(query, list(events)):
            by_run[row["stream"]].append(WaitRow(*row))

        async def offer(waits: list[WaitRow]) -> None:
            async with self._room:
                await self._offer(waits, events)

        await asyncio.gather(*map(offer, by_run.values()))

    async def _keyed(
        self, batch: Sequence[RecordedEvent], shapes: set[tuple[str, str, tuple[str, ...]]]
    ) -> dict[str, list[RecordedEvent]]:
        """Each event under its key for each set of paths that some wait looks at."""
        paths_of: dict[tuple[str, str], list[tuple[str, ...]]] = defaultdict(list)
        for workspace, event_type, paths in shapes:
            paths_of[workspace, event_type].append(paths)
        keyed: dict[str, list[RecordedEvent]] = defaultdict(list)
        for one in batch:
            if (kind := (Stream.of(one.stream).workspace, one.type)) in paths_of:
                event = (await load_cloud_event(self._platform.stores, one)).value
                for paths in paths_of[kind]:
                    with suppress(LookupError):
                        keyed[_match_key(*kind, _matched_values(event, paths))].append(one)
        return dict(keyed)

    async def _offer(
        self, waits: list[WaitRow], events: Mapping[str, list[RecordedEvent]]
    ) -> list[WaitRow]:
        """To the waits of one run, the oldest event first. Gives those that still listen."""
        stream, left = Stream.of(waits[0].stream), {wait.step: wait for wait in waits}
        lines: dict[str, dict[str, WaitRow]] = defaultdict(dict)
        for wait in waits:
            lines[wait.key][wait.step] = wait
        offers: dict[RecordedEvent, list[str]] = defaultdict(list)
        for key in lines:
            for one in events.get(key, ()):
                if one.position > waits[0].since:
                    offers[one].append(key)
        for one, keys in sorted(offers.items()):
            while few := _oldest_waits(lines[key] for key in keys):
                heard = await self._ask(stream, one, few)
                for step in (over := set(few).difference(heard.unheard)):
                    del lines[left.pop(step).key][step]
                if heard.taken or not over:
                    break
        if gone := [wait.step for wait in waits if wait.step not in left]:
            query = "DELETE FROM waits WHERE stream = $1 AND step = ANY($2)"
            await self._database.execute(query, stream.key, gone)
        return list(left.values())

    async def _ask(self, stream: Stream, one: RecordedEvent, steps: list[str]) -> EventOfferResult:
        offer = OfferEvent(
            run_id=stream.id,
            steps=tuple(steps),
            key=one.key,
            received_at=one.time,
            event=await load_cloud_event(self._platform.stores, one),
        )
        origin = Origin(id=new_id(), workspace=stream.workspace, actor="orchestrator")
        answer = await self._runtime.execute(origin, offer, stream)
        return EventOfferResult.model_validate_json(answer.body)


def _oldest_waits(lines: Iterable[dict[str, WaitRow]]) -> list[str]:
    """A few, or each event for a map of like waits would cost as much as the map is long."""
    heads = [wait for line in lines for wait in islice(line.values(), OFFERED_AT_ONCE)]
    return [wait.step for wait in sorted(heads, key=lambda wait: wait.opened)[:OFFERED_AT_ONCE]]


def _wait_row(recorded: RecordedEvent, since: int) -> WaitRow:
    event = recorded.event()
    assert isinstance(event, StepAwaitingEvent)
    key = _match_key(Stream.of(recorded.stream).workspace, event.event, event.match)
    paths = sorted(event.match)
    return WaitRow(recorded.stream, event.step, event.event, paths, key, since, recorded.position)


def _matched_values(event: Mapping[str, Any], paths: Iterable[str]) -> dict[str, str]:
    return {path: as_text(value_at(event, path)) for path in paths}


def _match_key(workspace: str, event_type: str, values: Mapping[str, str]) -> str:
    return sha256(to_json([workspace, event_type, sorted(values.items())])).hexdigest()[:32]
