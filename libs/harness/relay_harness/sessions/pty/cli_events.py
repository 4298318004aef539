"""The two ways, besides its screen, in which a session hears from a CLI on a terminal.

`HookReceiver` takes the JSON that a CLI gives to its hook or notify command. `JsonLinesTail`
follows a log that the CLI appends to.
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
"""The hook command. It prints nothing and always succeeds, since a CLI acts on both.

`<>` opens the pipe without waiting for a reader.
"""


class HookReceiver:
    """Inside its `with`, passes each payload to `handle`, on the event loop and in order.

    The command is a shell script, so no Python has to start. It stores its payload in a file of its
    own, and then writes the file's name to a pipe. A name is short enough to be written in one
    piece, so payloads of any size and number never mix.
    """

    def __init__(self, folder: Path, handle: Callable[[dict[str, Any]], None]) -> None:
        self._folder = folder / "hooks"
        self._handle = handle
        self.argv = ["/bin/sh", str(self._folder / "send")]
        """The command for the CLI. It takes the payload as its last argument, or on stdin."""
        self.command = shlex.join(self.argv)
        """The same command, as one line for a shell."""
        self._pipe: int | None = None
        self._names = bytearray()

    def __enter__(self) -> Self:
        shutil.rmtree(self._folder, ignore_errors=True)  # An earlier incarnation may have left it.
        self._folder.mkdir(0o700, parents=True)
        (self._folder / "send").write_text(_SCRIPT)
        os.mkfifo(self._folder / "names", 0o600)
        # Open it for writing too, or it would read as ended whenever no command has it open.
        self._pipe = os.open(self._folder / "names", os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self.catch_up)
        return self

    def __exit__(self, *_: object) -> None:
        self.catch_up()
        pipe = self._pipe
        self._pipe = None
        assert pipe is not None
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)

    def catch_up(self) -> None:
        """Handle the payloads of all commands that have ended. `handle` may call this too."""
        if self._pipe is not None:
            with suppress(BlockingIOError):
                self._names += os.read(self._pipe, 65536)
        while b"\n" in self._names:
            name, _, self._names = self._names.partition(b"\n")
            payload = _consume_payload(self._folder / name.decode()) if name.isalnum() else None
            if isinstance(payload, dict):
                try:
                    self._handle(payload)
                except Exception as error:  # One odd payload must not lose those behind it.
                    context = {"message": "A hook could not be handled", "exception": error}
                    asyncio.get_running_loop().call_exception_handler(context)


def _consume_payload(file: Path) -> object:
    """Read and delete a payload's file. Return its JSON, or None if it cannot be read."""
    with suppress(OSError, ValueError, RecursionError):
        is_readable = file.is_file() and file.stat().st_size <= MAX_PAYLOAD_BYTES
        data = file.read_bytes() if is_readable else b""
        file.unlink()
        return json.loads(data.decode(errors="replace"))
    return None


class JsonLinesTail:
    """Follows a file of JSON lines, which need not exist yet. Reading blocks."""

    def __init__(self, path: Path, *, from_end: bool = False) -> None:
        self.path = path
        self._offset = 0
        self._lines = LineSplitter()
        if from_end:
            with suppress(OSError):
                self._offset = path.stat().st_size

    def read(self, *words: bytes) -> Iterator[JsonObject]:
        """Yield the new lines that hold one of `words`. Others, often huge, are not parsed."""
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._offset)
            while chunk := file.read(MIB):
                self._offset += len(chunk)
                for line in self._lines.feed(chunk):
                    if any(word in line for word in words) and (event := parse_json_object(line)):
                        yield event
