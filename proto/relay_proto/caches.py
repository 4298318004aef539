"""Caches that are bounded by bytes, since one value may be a million times the size of another.

They are in this package because every layer above it uses them.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import wraps
from operator import length_hint
from typing import Generic, TypeVar, TypeVarTuple

KeyT = TypeVar("KeyT", bound=Hashable)
TextsT = TypeVarTuple("TextsT")
ValueT = TypeVar("ValueT")

ENTRY_BYTES = 4096
"""Added to each size, so that tiny values cannot grow without bound in number."""


class SizedCache(Generic[KeyT, ValueT]):
    """Drops the least recently used values once their sizes add up to more than `max_bytes`.

    The `min_entries` newest stay whatever their size. They are the ones in use, and making a huge
    value again for each use would cost more than keeping it.
    """

    def __init__(self, max_bytes: int, min_entries: int = 1) -> None:
        self._max_bytes = max_bytes
        self._min_entries = min_entries
        self._entries: OrderedDict[KeyT, tuple[ValueT, int]] = OrderedDict()
        self._bytes = 0

    def __iter__(self) -> Iterator[KeyT]:
        return iter(list(self._entries))

    def get(self, key: KeyT) -> ValueT | None:
        """Return the value and mark it as used, or return None."""
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: KeyT, value: ValueT, size: int) -> None:
        """Store a value of `size` bytes, and drop the oldest if the cache is then too big."""
        self.pop(key)
        self._entries[key] = (value, size + ENTRY_BYTES)
        self._bytes += size + ENTRY_BYTES
        while self._bytes > self._max_bytes and len(self._entries) > self._min_entries:
            self.pop(next(iter(self._entries)))

    def pop(self, key: KeyT) -> ValueT | None:
        """Remove the value and return it, or return None."""
        value, size = self._entries.pop(key, (None, 0))
        self._bytes -= size
        return value


def cached_by_length(
    max_bytes: int,
) -> Callable[[Callable[[*TextsT], ValueT]], Callable[[*TextsT], ValueT]]:
    """Cache a function of texts, for arguments of `max_bytes` in all. Threads may share it."""

    def decorate(function: Callable[[*TextsT], ValueT]) -> Callable[[*TextsT], ValueT]:
        cache = SizedCache[Hashable, ValueT](max_bytes)
        lock = threading.Lock()

        @wraps(function)
        def cached(*texts: *TextsT) -> ValueT:
            with lock:
                value = cache.get(texts)
            if value is None:
                value = function(*texts)
                with lock:
                    cache.put(texts, value, sum(map(length_hint, texts)))
            return value

        return cached

    return decorate
