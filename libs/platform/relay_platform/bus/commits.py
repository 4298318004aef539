"""Telling and hearing that the log has grown, in any replica of any service.

Waking a process costs more than a step does. So a service hears at once only of the categories
that it waits on, and of the rest in a digest.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from nats.aio.msg import Msg

from relay_platform.bus.client import Bus
from relay_platform.outages import stopping_error
from relay_platform.tasks import BackgroundTasks
from relay_proto import subjects
from relay_proto.subjects import CommitHint

DIGEST_SECONDS = 0.05

Listener = Callable[[CommitHint], None]


class CommitAnnouncer:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._tasks = bus, BackgroundTasks()
        self._untold: list[CommitHint] = []
        self._is_digesting = False

    async def announce(self, committed: CommitHint) -> None:
        for category, part in _by_category(committed).items():
            change = "rested" if part.resting else "grew"
            await self._bus.publish(subjects.committed(category, change), part)
        self._untold.append(committed)
        if not self._is_digesting:
            self._is_digesting = True
            self._tasks.start(self._digest())

    async def _digest(self) -> None:
        try:
            while self._untold:
                untold, self._untold = self._untold, []
                await self._bus.publish(subjects.DIGEST, _merged(untold))
                await _pause()
        finally:
            self._is_digesting = False


async def _pause() -> None:
    """It follows a digest, so the first commit after a quiet spell does not wait."""
    await asyncio.sleep(DIGEST_SECONDS)


async def listen(
    bus: Bus, categories: Iterable[str], *listeners: Listener, only_at_rest: bool = False
) -> None:
    for category in categories:
        subject = subjects.committed(category, "rested" if only_at_rest else "*")
        await _subscribe(bus, subject, listeners)


async def listen_to_digest(bus: Bus, *listeners: Listener) -> None:
    await _subscribe(bus, subjects.DIGEST, listeners)


async def listen_for_prunes(bus: Bus, *listeners: Listener) -> None:
    await _subscribe(bus, subjects.PRUNED, listeners)


def ignoring_categories(categories: Collection[str], listener: Listener) -> Listener:
    """For a digest's listener that has heard of these already, and must not wake twice.

    It is told of no rest either: by the time of a digest, the stream may have gone on.
    """

    def hear(committed: CommitHint) -> None:
        versions = committed.versions.items()
        others = {key: version for key, version in versions if _category(key) not in categories}
        listener(CommitHint(versions=others, resting=[]))

    return hear


async def _subscribe(bus: Bus, subject: str, listeners: Collection[Listener]) -> None:
    async def receive(message: Msg) -> None:
        committed = CommitHint.model_validate_json(message.data)
        for listener in listeners:
            listener(committed)

    await bus.nats.subscribe(subject, cb=receive)


def _category(key: str) -> str:
    return key.partition("/")[0]


def _by_category(committed: CommitHint) -> dict[str, CommitHint]:
    parts = defaultdict[str, dict[str, int]](dict)
    for key, version in committed.versions.items():
        parts[_category(key)][key] = version
    return {
        category: CommitHint(versions=part, resting=[k for k in committed.resting if k in part])
        for category, part in parts.items()
    }


def _merged(hints: Collection[CommitHint]) -> CommitHint:
    return CommitHint(
        versions={key: version for hint in hints for key, version in hint.versions.items()},
        resting=[key for hint in hints for key in hint.resting],
    )


class _Signal(asyncio.Event):
    def __init__(self, watch: "StreamWatch") -> None:
        super().__init__()
        self._watch = watch

    async def wait(self) -> Literal[True]:
        if not self._watch.closed:
            await super().wait()
        if self._watch.closed:
            raise stopping_error()
        return True


class StreamWatch:
    """Signals for those who follow a stream, by its key, or a workspace, by its name.

    Take the signal first, and read second.
    """

    def __init__(self) -> None:
        self._on_growth: dict[str, set[asyncio.Event]] = {}
        self._at_rest: dict[str, set[asyncio.Event]] = {}
        self.closed = False

    async def close(self) -> None:
        """Every wait on a signal now ends as an outage does, so its caller goes elsewhere."""
        self.closed = True
        for signals in (*self._on_growth.values(), *self._at_rest.values()):
            for signal in signals:
                signal.set()

    def on_commit(self, committed: CommitHint) -> None:
        for waiting, keys in (
            (self._on_growth, committed.versions),
            (self._on_growth, {key.rpartition("/")[2] for key in committed.versions}),
            (self._at_rest, committed.resting),
        ):
            for key in keys:
                for signal in waiting.get(key, ()):
                    signal.set()

    @contextmanager
    def signal(self, *keys: str, only_at_rest: bool = False) -> Iterator[asyncio.Event]:
        waiting = self._at_rest if only_at_rest else self._on_growth
        signal = _Signal(self)
        for key in keys:
            waiting.setdefault(key, set()).add(signal)
        try:
            yield signal
        finally:
            for key in keys:
                waiting[key].discard(signal)
                if not waiting[key]:
                    del waiting[key]
