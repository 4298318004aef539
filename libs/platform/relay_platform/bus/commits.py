"""Commit hints, which tell every replica of every service that the log has grown.

Waking a process costs more than a step does. So a service listens at once only to the categories
that it waits on, and gets the rest in a digest. A hint may be lost, so listeners also poll.

The subjects are `relay.log.<category>.>`, and `relay.log.digest`, which merges the hints to 20 a
second. On `relay.log.pruned`, spawners delete the folders of what a prune removed. A long poll
whose hint is lost sees the commit when its wait ends.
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
    """Publishes the hints for one process's commits."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._tasks = BackgroundTasks()
        self._undigested: list[CommitHint] = []
        self._is_digesting = False

    async def announce(self, hint: CommitHint) -> None:
        """Publish a hint for each category at once, and add the commit to the next digest."""
        for category, part in _split_by_category(hint).items():
            change = "rested" if part.resting else "grew"
            await self._bus.publish(subjects.committed(category, change), part)
        self._undigested.append(hint)
        if not self._is_digesting:
            self._is_digesting = True
            self._tasks.start(self._publish_digests())

    async def _publish_digests(self) -> None:
        try:
            while self._undigested:
                hints = self._undigested
                self._undigested = []
                await self._bus.publish(subjects.DIGEST, _merge(hints))
                await _pause()
        finally:
            self._is_digesting = False


async def _pause() -> None:
    """Pause after a digest and not before it, so that the first commit in a while does not wait."""
    await asyncio.sleep(DIGEST_SECONDS)


async def listen(
    bus: Bus, categories: Iterable[str], *listeners: Listener, only_at_rest: bool = False
) -> None:
    """Call the listeners at once for each commit in these categories.

    With `only_at_rest`, call them only for commits that end or pause a stream.
    """
    for category in categories:
        subject = subjects.committed(category, "rested" if only_at_rest else "*")
        await _subscribe(bus, subject, listeners)


async def listen_to_digest(bus: Bus, *listeners: Listener) -> None:
    """Call the listeners for the commits of all categories, merged into a few hints a second."""
    await _subscribe(bus, subjects.DIGEST, listeners)


async def listen_for_prunes(bus: Bus, *listeners: Listener) -> None:
    """Call the listeners when a prune has removed streams."""
    await _subscribe(bus, subjects.PRUNED, listeners)


def ignoring_categories(categories: Collection[str], listener: Listener) -> Listener:
    """Wrap a digest's listener that gets these categories at once, and must not wake twice.

    The listener is not told of resting streams either: by the time of a digest, they may have gone
    on.
    """

    def pass_on(hint: CommitHint) -> None:
        versions = hint.versions.items()
        others = {key: version for key, version in versions if _category(key) not in categories}
        listener(CommitHint(versions=others, resting=[]))

    return pass_on


async def _subscribe(bus: Bus, subject: str, listeners: Collection[Listener]) -> None:
    async def receive(message: Msg) -> None:
        hint = CommitHint.model_validate_json(message.data)
        for listener in listeners:
            listener(hint)

    await bus.nats.subscribe(subject, cb=receive)


def _category(key: str) -> str:
    return key.partition("/")[0]


def _split_by_category(hint: CommitHint) -> dict[str, CommitHint]:
    parts = defaultdict[str, dict[str, int]](dict)
    for key, version in hint.versions.items():
        parts[_category(key)][key] = version
    return {
        category: CommitHint(versions=part, resting=[key for key in hint.resting if key in part])
        for category, part in parts.items()
    }


def _merge(hints: Collection[CommitHint]) -> CommitHint:
    return CommitHint(
        versions={key: version for hint in hints for key, version in hint.versions.items()},
        resting=[key for hint in hints for key in hint.resting],
    )


class _Signal(asyncio.Event):
    """An event whose `wait` raises `Unavailable` once its watch is closed."""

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
    """Wakes long polls and event streams when what they follow has grown.

    Take the signal first and read second, or a commit in between is missed.
    """

    def __init__(self) -> None:
        self._on_growth: dict[str, set[asyncio.Event]] = {}
        self._at_rest: dict[str, set[asyncio.Event]] = {}
        self.closed = False

    async def close(self) -> None:
        """End every wait as an outage would, so that its client goes to another replica."""
        self.closed = True
        for signals in (*self._on_growth.values(), *self._at_rest.values()):
            for signal in signals:
                signal.set()

    def on_commit(self, hint: CommitHint) -> None:
        """Set the signals of the commit's streams, and of their workspaces."""
        for waiting, keys in (
            (self._on_growth, hint.versions),
            (self._on_growth, {key.rpartition("/")[2] for key in hint.versions}),
            (self._at_rest, hint.resting),
        ):
            for key in keys:
                for signal in waiting.get(key, ()):
                    signal.set()

    @contextmanager
    def signal(self, *keys: str, only_at_rest: bool = False) -> Iterator[asyncio.Event]:
        """Yield an event that is set on each commit to `keys`: stream keys or workspace names.

        With `only_at_rest`, it is set only when one of those streams ends or pauses.
        """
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
