"""Follows a file of JSON lines that a CLI appends to."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from relay_harness.providers.vendor_cli import Event, Lines, parse_event
from relay_proto.limits import MIB


class Tail:
    """The file need not be there yet. Reading blocks."""

    def __init__(self, path: Path, *, from_end: bool = False) -> None:
        self.path, self._offset, self._lines = path, 0, Lines()
        if from_end:
            with suppress(OSError):
                self._offset = path.stat().st_size

    def read(self, *words: bytes) -> Iterator[Event]:
        """The new lines that hold one of `words`. The others, often huge, are not parsed."""
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._offset)
            while chunk := file.read(MIB):
                self._offset += len(chunk)
                for line in self._lines.feed(chunk):
                    if any(word in line for word in words) and (event := parse_event(line)):
                        yield event
