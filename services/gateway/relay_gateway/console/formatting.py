"""Figures and values, as a page shows them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from relay.runs import narration
from relay_gateway.calls import Call
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.limits import KIB, MIB
from relay_proto.spend import SpendTotal

_UNITS = (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1))
_FOR_A_TERMINAL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*\x07?|[\0-\x08\x0b-\x1f]"
)


def duration(seconds: float) -> str:
    whole = round(seconds)
    for unit, length, smaller, smaller_length in _UNITS:
        if whole >= length:
            return f"{whole // length}{unit} {whole % length // smaller_length:02}{smaller}"
    return f"{seconds:.1f}s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f}ms"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def dollars(amount: float) -> str:
    return narration.format_cost(SpendTotal(cost_usd=amount))


def size(length: int) -> str:
    if length < KIB:
        return count(length, "byte")
    return f"{length / KIB:.1f} KiB" if length < MIB else f"{length / MIB:.1f} MiB"


def pretty(value: Any) -> str:
    return jsontext.dump(value, indent=2)


def printed(output: bytes) -> str:
    """Without colours and other controls. Each state of a progress bar gets a line."""
    text = output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    return _FOR_A_TERMINAL.sub("", text)


EXCERPT_BYTES = 16 * KIB


class Excerpt(NamedTuple):
    text: str
    is_whole: bool = True
    blob: str | None = None
    """Where the rest is."""

    @staticmethod
    def of(text: str, blob: str | None = None) -> "Excerpt":
        return Excerpt(text[:EXCERPT_BYTES], len(text) <= EXCERPT_BYTES, blob)


async def json_excerpt(call: Call, content: Content) -> Excerpt:
    """Of a blob, only the first chunk is read."""
    if content.blob and not content.loaded:
        data = await anext(call.platform.blobs.chunks(call.workspace, content.blob))
    else:
        data = content.data
    text = data.decode(errors="replace")
    if len(text) <= EXCERPT_BYTES:
        with suppress(ValueError):
            value = jsontext.parse(text)
            text = value if isinstance(value, str) else pretty(value)
    return Excerpt.of(text, content.blob)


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


def paginate(items: Sequence[ItemT], size: int, holding: int) -> Window[ItemT]:
    """The page that has the item with that index, or else the last."""
    start = max(min(holding, len(items) - 1), 0) // size * size
    return Window(items[start : start + size], start, len(items), size)
