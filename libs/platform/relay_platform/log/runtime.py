"""The one runtime of all deciders: load, decide, append at the expected version, or try again.

The runtime decides on its cached state without asking Postgres first. The append is what finds out
that the state was stale, or that the command is a repeat, so the usual command costs one statement.
Every service that owns streams has a `Runtime`, and so does a run in the caller's process.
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
"""A callback that gets a stream's new state after each commit.

A crash may skip the call, so a wake-up of the stream must make up for whatever the callback does.
"""

MAX_CONFLICTS = 20
FOLLOW_UP_PATIENCE_SECONDS = 0.05
"""How long a commit waits for work that a follow-up has deferred. A quick check ends sooner."""
FOLLOW_UP_PAUSE_SECONDS = 0.25
"""The shortest pause before a deferred follow-up is tried again."""
PAUSE_PER_BUSY_SECOND = 20
"""Lengthens that pause after a slow try, so that tries take little of the service's time."""


class _Target(NamedTuple):
    """One stream of an append, with its cache and the command for its decider."""

    cache: StateCache[Any]
    entry: CacheEntry[Any]
    command: Command[Any]


class Runtime:
    """Executes commands and answers queries for the streams of some deciders."""

    def __init__(
        self,
        deciders: Sequence[Decider[Any]],
        stores: Stores,
        after_commit: AfterCommit | None = None,
        deferred_work: DeferredWork | None = None,
    ) -> None:
        self._deferred_work = deferred_work or DeferredWork()
        self._caches = {decider.category: StateCache(decider, stores) for decider in deciders}
        self.categories = self._caches.keys()
        self._stores = stores
        self._log = stores.log
        self._after_commit = after_commit
        self.wake_listeners: list[Callable[[Stream, datetime], None]] = []
        """Callbacks that get a stream's new wake-up time, once that time is stored."""

    def on_commit(self, hint: CommitHint) -> None:
        """Note that streams have grown, so that their cached states are loaded before use."""
        for cache in self._caches.values():
            cache.on_commit(hint)

    async def execute(
        self,
        origin: Origin,
        command: Command[Any],
        *streams: Stream,
        also: Mapping[Stream, Command[Any]] | None = None,
    ) -> EncodedAnswer:
        """Put a command to each stream's decider, and store all their events or none.

        The streams in `also` each get a command of their own, in the same append. Return the answer
        of the first stream's decider. A repeat of the origin's id returns the first answer again.
        """
        await self._stores.attach(origin.workspace, command.attachments())
        digest = origin.digest or _digest(command, streams[0])
        commands = {**dict.fromkeys(streams, command), **(also or {})}
        results = DeferredResults(self._deferred_work, origin, streams[0].key)
        # No lock is held while deferred work is awaited, so a stream's other commands go on.
        return await results.repeat_with_results(
            partial(self._execute, origin, digest, commands, results)
        )

    async def _execute(
        self,
        origin: Origin,
        digest: str,
        commands: Mapping[Stream, Command[Any]],
        results: DeferredResults,
    ) -> EncodedAnswer:
        """Lock the streams, in a fixed order, and try until the append meets no conflict."""
        targets = [_Target(*self._cached(stream), command) for stream, command in commands.items()]
        async with AsyncExitStack() as locks:
            for target in sorted(targets, key=lambda target: target.entry.stream):
                await locks.enter_async_context(target.entry.lock)
            for cache, entry, _ in targets:
                if entry.announced_version > entry.version:
                    await cache.catch_up(entry)
            for _attempt in range(MAX_CONFLICTS):
                if answer := await self._decide_and_append(origin, digest, targets, results):
                    return answer
                metrics.CONFLICTS.inc()
        raise Unavailable(f"{results.owner} is too busy. Send the command again.")

    async def unless_repeated(
        self, origin: Origin, handling: Awaitable[EncodedAnswer]
    ) -> EncodedAnswer:
        """Await a command handler. If it refuses a repeat, return the first answer instead.

        This is for handlers that check a command before they execute it. Such a check may fail only
        because the first try has succeeded.
        """
        try:
            return await handling
        except RelayError:
            if origin.digest and (stored := await self._log.stored_answer(origin)):
                return _answer_to_repeat(origin, origin.digest, stored)
            raise

    async def read(
        self,
        stream: Stream,
        query: Callable[[Any], ResultT],
        at: int | None = None,
        fresh: bool = True,
        origin: Origin | None = None,
    ) -> ResultT:
        """Apply `query` to a stream's state, and return the result.

        Args:
            at: Use the state as it was at this version.
            fresh: Include all that was committed before this call. Otherwise Postgres is asked only
                about commits that have been announced.
            origin: The sender of any command that the query defers.
        """
        origin = origin or Origin(id=new_id(), workspace=stream.workspace, actor="runtime")
        results = DeferredResults(self._deferred_work, origin, stream.key)
        return await results.repeat_with_results(
            partial(self._read, stream, query, at, fresh, results)
        )

    async def _read(
        self,
        stream: Stream,
        query: Callable[[Any], ResultT],
        at: int | None,
        fresh: bool,
        results: DeferredResults,
    ) -> ResultT:
        cache, entry = self._cached(stream)
        if at is not None:
            past = await cache.state_at(stream, at)
            return await self._apply_rule(results, partial(query, past))
        asked_at = time.monotonic()
        async with entry.lock:
            # Readers that wait together share one load, if it began after they had asked.
            needs_load = entry.loaded_as_of <= asked_at if fresh else entry.may_be_behind
            if needs_load:
                await cache.catch_up(entry)
            return await self._apply_rule(results, partial(query, entry.state), entry)

    async def _apply_rule(
        self, results: DeferredResults, rule: Callable[[], ResultT], *entries: CacheEntry[Any]
    ) -> ResultT:
        """Call a decider's method, and load the blobs that it asks for until it returns.

        The blobs stay in the states of `entries`, and so count towards their sizes.
        """
        while True:
            try:
                with using_results(results.by_key):
                    return rule()
            except BlobNotLoaded as not_loaded:
                await self._stores.attach(results.origin.workspace, not_loaded.contents)
                for entry in entries:
                    self._caches[entry.stream.category].count_blobs(entry, not_loaded.contents)

    async def _add_follow_ups(
        self, transition: PendingTransition[Any], results: DeferredResults, entry: CacheEntry[Any]
    ) -> timedelta | None:
        """Add the events that follow from a command.

        If slow work holds some of them up, return the pause after which to wake the stream.
        """
        while True:
            began = time.thread_time()
            try:
                await self._apply_rule(results, transition.finish, entry)
            except WorkDeferred as deferred:
                busy = time.thread_time() - began
                with suppress(Unavailable, OSError):
                    if await results.obtain(deferred, FOLLOW_UP_PATIENCE_SECONDS):
                        continue
                pause = max(FOLLOW_UP_PAUSE_SECONDS, busy * PAUSE_PER_BUSY_SECOND)
                return timedelta(seconds=min(pause, KEPT_SECONDS / 2))
            return None

    def _cached(self, stream: Stream) -> tuple[StateCache[Any], CacheEntry[Any]]:
        cache = self._caches[stream.category]
        return cache, cache.entry(stream)

    async def _decide_and_append(
        self, origin: Origin, digest: str, targets: list[_Target], results: DeferredResults
    ) -> EncodedAnswer | None:
        """Decide the command and append its events.

        Return None if a cached state was stale, so that the caller retries.
        """
        now = datetime.now(UTC)

        def decide() -> list[list[Event]]:
            return [
                cache.decider.decide(entry.state, command, now) for cache, entry, command in targets
            ]

        try:
            decided = await self._apply_rule(results, decide, *(target.entry for target in targets))
        except RelayError:
            # A refusal appends nothing, so no append can show that the state was stale or that the
            # command is a repeat. Both are checked here.
            if await self._catch_up(targets):
                return None
            if stored := await self._log.stored_answer(origin):
                return _answer_to_repeat(origin, digest, stored)
            raise
        # Likewise, a command that makes no event may have seen a stream that was never loaded.
        never_loaded = [
            target
            for target, events in zip(targets, decided, strict=True)
            if target.entry.state is None and not events
        ]
        if await self._catch_up(never_loaded):
            return None
        result = await self._commit(origin, digest, targets, decided, now, results)
        if isinstance(result, EncodedAnswer):
            return result
        if result == "blob_missing":
            raise BlobMissing("The request names a blob that is not stored. Put it, then repeat.")
        if result == "repeat" and (stored := await self._log.stored_answer(origin)):
            return _answer_to_repeat(origin, digest, stored)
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
        """Evolve the states, and append the decided events with their follow-ups.

        Deciders change states in place, so a state is dropped if its events are not stored.
        """
        first = targets[0]
        traceparent = traceparent_or_new(origin.traceparent or first.entry.traceparent)
        new_states = []
        changes = []
        try:
            for (cache, entry, command), events in zip(targets, decided, strict=True):
                transition = PendingTransition(cache.decider, entry.state, command, now)
                transition.apply(events)
                pause = await self._add_follow_ups(transition, results, entry)
                new_states.append(transition.state)
                schedule = cache.decider.schedule(transition.state, now)
                if pause:
                    schedule = replace(schedule, wake_at=now + pause)
                changes.append(
                    StreamChange(entry.stream.key, entry.version, transition.events, schedule)
                )
                await self._stores.blobs.put(origin.workspace, _new_blobs(transition.events))
            answer = first.cache.decider.answer(new_states[0], first.command, changes[0].events)
            woken = isinstance(first.command, Wake)
            append = Append(origin, digest, answer.encode(), traceparent, now, changes, woken)
            result = await self._log.append(append)
        except BaseException:
            for cache, entry, _ in targets:
                cache.drop(entry)
            raise
        if not isinstance(result, int):
            for (cache, entry, _), change in zip(targets, changes, strict=True):
                if change.events:
                    cache.drop(entry)
            return result
        for (cache, entry, _), state, change in zip(targets, new_states, changes, strict=True):
            if change.events:
                entry.traceparent = traceparent
            cache.advance(entry, state, change.events)
        for (_, entry, command), change in zip(targets, changes, strict=True):
            await self._run_after_commit(entry, command, change)
        return EncodedAnswer(append.answer, result)

    async def _run_after_commit(
        self, entry: CacheEntry[Any], command: Command[Any], change: StreamChange
    ) -> None:
        """Tell the timers, the metrics and the `after_commit` callback of a commit.

        The callback's errors are only logged: the command is committed, so its sender must not be
        told that it failed.
        """
        if wake_at := change.schedule.wake_at:
            for listener in self.wake_listeners:
                listener(entry.stream, wake_at)
        for event in change.events:
            metrics.EVENTS.labels(event.type).inc()
        try:
            if self._after_commit:
                await self._after_commit(entry.stream, entry.state, command, change.events)
        except Exception:
            logger.exception(
                "what follows a commit failed",
                stream=entry.stream.key,
                traceparent=entry.traceparent,
            )

    async def _catch_up(self, targets: list[_Target]) -> bool:
        """Load the targets' new events, and return whether there were any."""
        before = [entry.version for _, entry, _ in targets]
        for cache, entry, _ in targets:
            await cache.catch_up(entry)
        return before != [entry.version for _, entry, _ in targets]


def _new_blobs(events: Sequence[Event]) -> list[Content]:
    return [
        content for event in events for content in event.contents() if content and content.is_new
    ]


def _digest(command: Command[Any], stream: Stream) -> str:
    """Hash a command with its first stream. A service may choose the others anew for a repeat."""
    # Digests are stored, so renaming a command's class turns a repeat into a conflict.
    return sha256(f"{type(command).__name__} {stream.key} ".encode() + command.encode()).hexdigest()


def _answer_to_repeat(origin: Origin, digest: str, stored: StoredAnswer) -> EncodedAnswer:
    """Return the stored answer, unless the id was used for a different request."""
    if stored.digest != digest:
        raise IdempotencyConflict(
            f"The id {origin.id!r} was used for another request. Give each request its own."
        )
    return EncodedAnswer(stored.answer, stored.position)
