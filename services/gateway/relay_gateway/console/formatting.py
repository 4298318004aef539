"""Values as a page shows them: figures, excerpts of long texts, and pages of long lists."""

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

ItemT = TypeVar("ItemT")

EXCERPT_BYTES = 16 * KIB
# Each unit with its seconds, and then the next smaller unit with its seconds.
_TIME_UNITS = (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1))
_TERMINAL_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*\x07?|[\0-\x08\x0b-\x1f]"
)


def format_duration(seconds: float) -> str:
    """Format a duration as `2h 05m`, `1.5s` or `20ms`."""
    whole = round(seconds)
    for unit, length, smaller_unit, smaller_length in _TIME_UNITS:
        if whole >= length:
            return f"{whole // length}{unit} {whole % length // smaller_length:02}{smaller_unit}"
    return f"{seconds:.1f}s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f}ms"


def format_count(number: int, noun: str) -> str:
    """Format a number of things as `1 event` or `1,200 events`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def format_dollars(amount: float) -> str:
    """Format an amount as the CLI formats a cost."""
    return narration.format_cost(SpendTotal(cost_usd=amount))


def format_size(size: int) -> str:
    """Format a size in bytes, KiB or MiB."""
    if size < KIB:
        return format_count(size, "byte")
    return f"{size / KIB:.1f} KiB" if size < MIB else f"{size / MIB:.1f} MiB"


def format_json(value: Any) -> str:
    """Format a value as indented JSON."""
    return jsontext.dump(value, indent=2)


def format_output(output: bytes) -> str:
    """Decode a program's output, without its controls. Each state of a progress bar gets a line."""
    text = output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    return _TERMINAL_CONTROLS.sub("", text)


class Excerpt(NamedTuple):
    """As much of a text as a page shows."""

    text: str
    is_whole: bool = True
    blob: str | None = None
    """The hash of the blob from which the whole can be downloaded."""

    @staticmethod
    def of(text: str, blob: str | None = None) -> "Excerpt":
        """Take the beginning of a text."""
        return Excerpt(text[:EXCERPT_BYTES], len(text) <= EXCERPT_BYTES, blob)


async def json_excerpt(call: Call, content: Content) -> Excerpt:
    """Take the beginning of stored JSON, indented if it is short. Only one chunk is ever read."""
    if content.blob and not content.loaded:
        data = await anext(call.platform.blobs.chunks(call.workspace, content.blob))
    else:
        data = content.data
    text = data.decode(errors="replace")
    if len(text) <= EXCERPT_BYTES:
        with suppress(ValueError):
            value = jsontext.parse(text)
            text = value if isinstance(value, str) else format_json(value)
    return Excerpt.of(text, content.blob)


class Window(NamedTuple, Generic[ItemT]):
    """One page of a long sequence."""

    shown: Sequence[ItemT]
    start: int
    total: int
    size: int

    @property
    def earlier(self) -> int | None:
        """The start of the previous page, if there is one."""
        return self.start - self.size if self.start else None

    @property
    def later(self) -> int | None:
        """The start of the next page, if there is one."""
        return self.start + self.size if self.start + self.size < self.total else None


def paginate(items: Sequence[ItemT], size: int, index: int) -> Window[ItemT]:
    """Return the page that has the item at `index`, or the last page if there is no such item."""
    index = max(min(index, len(items) - 1), 0)
    start = index - index % size
    return Window(items[start : start + size], start, len(items), size)
