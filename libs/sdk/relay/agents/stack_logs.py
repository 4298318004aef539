"""The lines that the local stack's processes log, for `on_stderr`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

POLL_SECONDS = 0.25


class Tail:
    """Of every log in a folder, from now on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets = {log: log.stat().st_size for log in folder.glob("*.log")}

    def new_lines(self) -> Iterator[str]:
        """Each after the name of its process. Half a line waits for its end."""
        for log in sorted(self._folder.glob("*.log")):
            with suppress(FileNotFoundError), log.open("rb") as file:
                offset = self._offsets.get(log, 0)
                file.seek(0 if log.stat().st_size < offset else offset)  # A full log is emptied.
                *lines, unfinished = file.read().split(b"\n")
                self._offsets[log] = file.tell() - len(unfinished)
                yield from (f"{log.stem}: {line.decode(errors='replace')}" for line in lines)


@asynccontextmanager
async def forwarding(folder: Path, give: Callable[[str], None]) -> AsyncIterator[None]:
    tail = Tail(folder)

    def forward() -> None:
        for line in tail.new_lines():
            give(line)

    async def keep_forwarding() -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            forward()

    task = asyncio.create_task(keep_forwarding())
    try:
        yield
    finally:
        task.cancel()
        forward()
