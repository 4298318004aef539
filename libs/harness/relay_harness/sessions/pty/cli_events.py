"""How a CLI's hook or notify command hands JSON to its session, with no Python to start.

The command stores its payload in a file of its own, then writes the file's name to a pipe. A name
is short enough to be written in one piece, so payloads of any size and number never mix.
"""

import asyncio
import json
import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from relay_harness.providers.vendor_cli import JsonObject, LineSplitter, parse_json_object
from relay_proto.limits import MIB

MAX_PAYLOAD_BYTES = 64 * 1024 * 1024

_SCRIPT = """\
exec >/dev/null 2>&1
PATH=/usr/bin:/bin:$PATH
file=$(mktemp "${0%/*}/XXXXXXXX") || exit 0
if [ $# -gt 0 ]; then shift $(($# - 1)); printf %s "$1"; else cat; fi >"$file"
echo "${file##*/}" 1<>"${0%/*}/names"
exit 0
"""
"""It prints nothing and always succeeds, since a CLI acts on both. `<>` waits for no reader."""


class HookReceiver:
    """Inside its `with`, `handle` gets each JSON object, on the event loop, in the order sent."""

    def __init__(self, folder: Path, handle: Callable[[dict[str, Any]], None]) -> None:
        self._folder, self._handle = folder / "hooks", handle
        self.argv = ["/bin/sh", str(self._folder / "send")]
        """Takes the payload as its last argument, or else from stdin."""
        self.command = shlex.join(self.argv)
        """The same, for a shell."""
        self._pipe: int | None = None
        self._names = bytearray()

    def __enter__(self) -> Self:
        shutil.rmtree(self._folder, ignore_errors=True)  # What an earlier life left.
        self._folder.mkdir(0o700, parents=True)
        (self._folder / "send").write_text(_SCRIPT)
        os.mkfifo(self._folder / "names", 0o600)
        # Also for writing, or the pipe would be at its end whenever no command has it open.
        self._pipe = os.open(self._folder / "names", os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self.catch_up)
        return self

    def __exit__(self, *_: object) -> None:
        self.catch_up()
        pipe, self._pipe = self._pipe, None
        assert pipe is not None
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)

    def catch_up(self) -> None:
        """Handle at once the payloads of all commands that have ended. `handle` may call it."""
        if self._pipe is not None:
            with suppress(BlockingIOError):
                self._names += os.read(self._pipe, 65536)
        while b"\n" in self._names:
            name, _, self._names = self._names.partition(b"\n")
            if name.isalnum() and isinstance(
                payload := _consume_payload(self._folder / name.decode()), dict
            ):
                try:
                    self._handle(payload)
                except Exception as error:  # One odd payload must not lose those behind it.
                    context = {"message": "A hook could not be handled", "exception": error}
                    asyncio.get_running_loop().call_exception_handler(context)


def _consume_payload(file: Path) -> object:
    with suppress(OSError, ValueError, RecursionError):
        is_readable = file.is_file() and file.stat().st_size <= MAX_PAYLOAD_BYTES
        data = file.read_bytes() if is_readable else b""
        file.unlink()
        return json.loads(data.decode(errors="replace"))
    return None


class JsonLinesTail:
    """The file need not be there yet. Reading blocks."""

    def __init__(self, path: Path, *, from_end: bool = False) -> None:
        self.path, self._offset, self._lines = path, 0, LineSplitter()
        if from_end:
            with suppress(OSError):
                self._offset = path.stat().st_size

    def read(self, *words: bytes) -> Iterator[JsonObject]:
        """The new lines that hold one of `words`. The others, often huge, are not parsed."""
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._offset)
            while chunk := file.read(MIB):
                self._offset += len(chunk)
                for line in self._lines.feed(chunk):
                    if any(word in line for word in words) and (event := parse_json_object(line)):
                        yield event
