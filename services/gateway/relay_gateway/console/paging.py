"""One page of a long sequence."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

ItemT = TypeVar("ItemT")


class Window(NamedTuple, Generic[ItemT]):
    shown: Sequence[ItemT]
    start: int
    total: int
    size: int

    @property
    def earlier(self) -> int | None:
        return self.start - self.size if self.start else None

    @property
    def later(self) -> int | None:
        return self.start + self.size if self.start + self.size < self.total else None


def window(items: Sequence[ItemT], size: int, holding: int) -> Window[ItemT]:
    """The page that has the item with that index, or else the last."""
    start = max(min(holding, len(items) - 1), 0) // size * size
    return Window(items[start : start + size], start, len(items), size)
