"""Hearing that the log has grown, in any replica of any service."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from nats.aio.msg import Msg

from relay_platform.bus import Bus
from relay_platform.draining import stopping
from relay_proto import subjects
from relay_proto.subjects import Committed


async def listen(bus: Bus, *listeners: Callable[[Committed], None]) -> None:
    async def receive(message: Msg) -> None:
        committed = Committed.model_validate_json(message.data)
        for listener in listeners:
            listener(committed)

    await bus.nats.subscribe(subjects.COMMITTED, cb=receive)


class _Signal(asyncio.Event):
    def __init__(self, watch: "StreamWatch") -> None:
        super().__init__()
        self._watch = watch

    async def wait(self) -> Literal[True]:
        if not self._watch.closed:
            await super().wait()
        if self._watch.closed:
            raise stopping()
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

    def hear(self, committed: Committed) -> None:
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
