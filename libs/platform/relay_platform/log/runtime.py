"""The one runtime of all deciders: load, decide, append at the expected version, or try again.

It decides on the cached state without asking Postgres first. The append is what finds out that
the cache was behind, or that the command is a repeat, so the usual command is one statement.
"""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from relay_platform import metrics
from relay_platform.log.deferred_work import KEPT_SECONDS, DeferredResults, DeferredWork
from relay_platform.log.state_cache import CacheEntry, StateCache
from relay_platform.log.stores import (
    Append,
    AppendRejection,
    EncodedAnswer,
    StoredAnswer,
    Stores,
    StreamChange,
)
from relay_platform.logging import logger
from relay_proto.content import BlobNotLoaded, Content
from relay_proto.decider import Decider, PendingTransition, Wake, WorkDeferred, using_results
from relay_proto.errors import BlobMissing, IdempotencyConflict, RelayError, Unavailable
from relay_proto.streams import Command, Event, Origin, Stream, new_id
from relay_proto.subjects import CommitHint
from relay_proto.traces import traceparent_or_new

ResultT = TypeVar("ResultT")
AfterCommit = Callable[[Stream, Any, Command[Any], Sequence[Event]], Awaitable[None]]
"""Gets the new state. It may be missed in a crash, so a wake-up must cover what it does."""

MAX_CONFLICTS = 20
FOLLOW_UP_PATIENCE_SECONDS = 0.05
"""How long a commit waits for work that a follow-up has deferred. A quick check ends sooner."""
LOOK_AGAIN_SECONDS, PAUSE_PER_BUSY_SECOND = 0.25, 20
"""The pause before a deferred follow-up is tried again. It is longer if the try itself took long,
as with a huge value, so that the tries take little of the service's time."""


class _Target(NamedTuple):
    states: StateCache[Any]
    entry: CacheEntry[Any]
    command: Command[Any]


class Runtime:
    def __init__(
        self,
        deciders: Sequence[Decider[Any]],
        stores: Stores,
        after_commit: AfterCommit | None = None,
        deferred_work: DeferredWork | None = None,
    ) -> None:
        self._deferred_work = deferred_work or DeferredWork()
        self._states = {decider.category: StateCache(decider, stores) for decider in deciders}
        self.categories = self._states.keys()
        self._stores, self._log, self._after_commit = stores, stores.log, after_commit
        self.alarms: list[Callable[[Stream, datetime], None]] = []
        """Each is told when a stream wants waking, once that is stored."""

    def on_commit(self, committed: CommitHint) -> None:
        for states in self._states.values():
            states.on_commit(committed)

    async def execute(
        self,
        origin: Origin,
        command: Command[Any],
        *streams: Stream,
        also: Mapping[Stream, Command[Any]] | None = None,
    ) -> EncodedAnswer:
        """Put a command to each stream's decider, and store all or none. The first one answers.

        The streams in `also` each get a command of their own, in the same append.
        """
        await self._stores.attach(origin.workspace, command.attachments())
        digest = origin.digest or _digest(command, streams[0])
        commands = {**dict.fromkeys(streams, command), **(also or {})}
        results = DeferredResults(self._deferred_work, origin, streams[0].key)
        # No lock is held while deferred work is awaited, so a stream's other commands go on.
        return await results.supply(partial(self._execute, origin, digest, commands, results))

    async def _execute(
        self,
        origin: Origin,
        digest: str,
        commands: Mapping[Stream, Command[Any]],
        results: DeferredResults,
    ) -> EncodedAnswer:
        targets = [_Target(*self._cached(stream), own) for stream, own in commands.items()]
        async with AsyncExitStack() as locks:
            for target in sorted(targets, key=lambda target: target.entry.stream):
                await locks.enter_async_context(target.entry.lock)
            for states, entry, _ in targets:
                if entry.heard_version > entry.version:
                    await states.catch_up(entry)
            for _attempt in range(MAX_CONFLICTS):
                if answer := await self._try(origin, digest, targets, results):
                    return answer
                metrics.CONFLICTS.inc()
        raise Unavailable(f"{results.owner} is too busy. Send the command again.")

    async def unless_repeated(
        self, origin: Origin, handling: Awaitable[EncodedAnswer]
    ) -> EncodedAnswer:
        """For a handler that may refuse before it executes. A repeat gets the first answer."""
        try:
            return await handling
        except RelayError:
            if origin.digest and (stored := await self._log.stored_answer(origin)):
                return _repeated(origin, origin.digest, stored)
            raise

    async def read(
        self,
        stream: Stream,
        query: Callable[[Any], ResultT],
        at: int | None = None,
        fresh: bool = True,
        origin: Origin | None = None,
    ) -> ResultT:
        """Ask a stream's state: at a version, or with all that was committed before this call.

        If it need not be `fresh`, Postgres is asked only for what has been announced. Any command
        that the query defers is sent as from `origin`.
        """
        origin = origin or Origin(id=new_id(), workspace=stream.workspace, actor="runtime")
        results = DeferredResults(self._deferred_work, origin, stream.key)
        return await results.supply(partial(self._read, stream, query, at, fresh, results))

    async def _read(
        self,
        stream: Stream,
        query: Callable[[Any], ResultT],
        at: int | None,
        fresh: bool,
        results: DeferredResults,
    ) -> ResultT:
        states, entry = self._cached(stream)
        if at is not None:
            past = await states.state_at(stream, at)
            return await self._with_blobs(results, partial(query, past))
        asked_at = time.monotonic()
        async with entry.lock:
            # Readers that wait together share one load, if it began after they had asked.
            if entry.loaded_as_of <= asked_at if fresh else entry.may_be_behind:
                await states.catch_up(entry)
            return await self._with_blobs(results, partial(query, entry.state), entry)

    async def _with_blobs(
        self, results: DeferredResults, rule: Callable[[], ResultT], *entries: CacheEntry[Any]
    ) -> ResultT:
        """Apply a rule, and load the blobs that it asks for. They stay in the `entries`' states."""
        while True:
            try:
                with using_results(results.by_key):
                    return rule()
            except BlobNotLoaded as unread:
                await self._stores.attach(results.origin.workspace, unread.contents)
                for entry in entries:
                    self._states[entry.stream.category].count_blobs(entry, unread.contents)

    async def _unfold(
        self, unfolding: PendingTransition[Any], results: DeferredResults, entry: CacheEntry[Any]
    ) -> timedelta | None:
        """Add what follows from a command. If slow work holds some up, return when to go on."""
        while True:
            began = time.thread_time()
            try:
                await self._with_blobs(results, unfolding.finish, entry)
            except WorkDeferred as deferred:
                busy = time.thread_time() - began
                with suppress(Unavailable, OSError):
                    if await results.obtain(deferred, FOLLOW_UP_PATIENCE_SECONDS):
                        continue
                pause = max(LOOK_AGAIN_SECONDS, busy * PAUSE_PER_BUSY_SECOND)
                return timedelta(seconds=min(pause, KEPT_SECONDS / 2))
            return None

    def _cached(self, stream: Stream) -> tuple[StateCache[Any], CacheEntry[Any]]:
        states = self._states[stream.category]
        return states, states.entry(stream)

    async def _try(
        self, origin: Origin, digest: str, targets: list[_Target], results: DeferredResults
    ) -> EncodedAnswer | None:
        """None means that the state was behind, and is not any more."""
        now = datetime.now(UTC)
        try:
            decided = await self._with_blobs(
                results,
                lambda: [
                    s.decider.decide(entry.state, command, now) for s, entry, command in targets
                ],
                *(target.entry for target in targets),
            )
        except RelayError:
            # A refusal appends nothing, so it must look for itself.
            if await self._catch_up(targets):
                return None
            if stored := await self._log.stored_answer(origin):
                return _repeated(origin, digest, stored)
            raise
        # So must a command that finds nothing to do in a stream that was never loaded.
        pairs = zip(targets, decided, strict=True)
        if await self._catch_up([t for t, events in pairs if t.entry.state is None and not events]):
            return None
        result = await self._commit(origin, digest, targets, decided, now, results)
        if isinstance(result, EncodedAnswer):
            return result
        if result == "blob_missing":
            raise BlobMissing("The request names a blob that is not stored. Put it, then repeat.")
        if result == "repeat" and (stored := await self._log.stored_answer(origin)):
            return _repeated(origin, digest, stored)
        await self._catch_up(targets)
        return None

    async def _commit(
        self,
        origin: Origin,
        digest: str,
        targets: list[_Target],
        decided: list[list[Event]],
        now: datetime,
        results: DeferredResults,
    ) -> EncodedAnswer | AppendRejection:
        first = targets[0]
        traceparent = traceparent_or_new(origin.traceparent or first.entry.traceparent)
        after, changes = [], []
        try:
            for (states, entry, command), events in zip(targets, decided, strict=True):
                unfolding = PendingTransition(states.decider, entry.state, command, now)
                unfolding.apply(events)
                pause = await self._unfold(unfolding, results, entry)
                after.append(unfolding.state)
                attention = states.decider.schedule(unfolding.state, now)
                if pause:
                    attention = replace(attention, wake_at=now + pause)
                changes.append(
                    StreamChange(entry.stream.key, entry.version, unfolding.events, attention)
                )
                await self._stores.blobs.put(origin.workspace, _new_blobs(unfolding.events))
            answer = first.states.decider.answer(after[0], first.command, changes[0].events)
            woken = isinstance(first.command, Wake)
            append = Append(origin, digest, answer.encode(), traceparent, now, changes, woken)
            result = await self._log.append(append)
        except BaseException:
            for states, entry, _ in targets:
                states.drop(entry)
            raise
        for (states, entry, _), state, change in zip(targets, after, changes, strict=True):
            if isinstance(result, int):
                entry.traceparent = traceparent if change.events else entry.traceparent
                states.advance(entry, state, change.events)
            elif change.events:
                states.drop(entry)
        if not isinstance(result, int):
            return result
        for (_, entry, command), change in zip(targets, changes, strict=True):
            if wake_at := change.schedule.wake_at:
                for alarm in self.alarms:
                    alarm(entry.stream, wake_at)
            await self._follow(entry, command, change.events)
        return EncodedAnswer(append.answer, result)

    async def _follow(
        self, entry: CacheEntry[Any], command: Command[Any], events: Sequence[Event]
    ) -> None:
        """The command is committed, so its caller must not be told that it failed."""
        for event in events:
            metrics.EVENTS.labels(event.type).inc()
        try:
            if self._after_commit:
                await self._after_commit(entry.stream, entry.state, command, events)
        except Exception:
            where = {"stream": entry.stream.key, "traceparent": entry.traceparent}
            logger.exception("what follows a commit failed", **where)

    async def _catch_up(self, targets: list[_Target]) -> bool:
        before = [entry.version for _, entry, _ in targets]
        for states, entry, _ in targets:
            await states.catch_up(entry)
        return before != [entry.version for _, entry, _ in targets]


def _new_blobs(events: Sequence[Event]) -> list[Content]:
    return [
        content for event in events for content in event.contents() if content and content.is_new
    ]


def _digest(command: Command[Any], stream: Stream) -> str:
    """Only the first stream counts: a service may choose the others anew for a repeat."""
    return sha256(f"{type(command).__name__} {stream.key} ".encode() + command.encode()).hexdigest()


def _repeated(origin: Origin, digest: str, stored: StoredAnswer) -> EncodedAnswer:
    if stored.digest != digest:
        raise IdempotencyConflict(
            f"The id {origin.id!r} was used for another request. Give each request its own."
        )
    return EncodedAnswer(stored.answer, stored.position)
