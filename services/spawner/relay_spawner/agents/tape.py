"""An agent's raw output, on its way to Postgres and to whoever is attached."""

import asyncio
from collections.abc import Callable

from relay_platform.outputs import Chunk, Outputs
from relay_proto.limits import KIB, limits

WINDOW_BYTES = 64 * KIB
"""How far behind an attached terminal may fall, before it gets the whole screen anew."""


class Tape:
    """Offsets go on from one life to the next. A flood or an outage costs only the middle."""

    def __init__(self, stream: str, outputs: Outputs, mask: Callable[[bytes], bytes], start: int):
        self._stream, self._outputs, self._mask = stream, outputs, mask
        self.written = self._saved = start
        self._head = bytearray()
        """What is unsaved of the first bytes, which are always kept."""
        self._recent = bytearray()
        self._saving = asyncio.Lock()
        self.grown = asyncio.Event()
        """Replaced each time that it is set."""

    @property
    def is_saved(self) -> bool:
        return self._saved == self.written

    def write(self, data: bytes) -> None:
        keep = limits().output_bytes
        self._head += data[: max(keep - self.written, 0)]
        self._recent += data
        del self._recent[: -max(keep, WINDOW_BYTES)]
        self.written += len(data)
        self.grown.set()
        self.grown = asyncio.Event()

    def since(self, offset: int) -> bytes | None:
        """None if that is too long ago."""
        behind = self.written - offset
        if 0 <= behind <= min(len(self._recent), WINDOW_BYTES):
            return bytes(self._recent[len(self._recent) - behind :])
        return None

    async def save(self) -> None:
        async with self._saving:
            head = Chunk(self._saved, bytes(self._head))
            size = min(self.written - head.end, len(self._recent))
            tail = Chunk(self.written - size, bytes(self._recent[len(self._recent) - size :]))
            for start, data in (head, tail):
                if data:
                    await self._outputs.add(self._stream, Chunk(start, self._mask(data)))
            self._saved = tail.end
            del self._head[: len(head.data)]
            del self._recent[: -max(self.written - self._saved, WINDOW_BYTES)]
