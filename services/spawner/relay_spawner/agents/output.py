"""An agent's raw output, on its way to Postgres and to whoever is attached."""

import asyncio
from collections.abc import Sequence

from relay_harness.steps.attempts.secrets import StreamMasker
from relay_platform.postgres.outputs import OutputStore, StoredChunk
from relay_proto.limits import KIB, limits

WINDOW_BYTES = 64 * KIB
"""How far behind an attached terminal may fall, before it gets the whole screen anew."""


class OutputBuffer:
    """Offsets go on from one life to the next. A flood or an outage costs only the middle.

    What is stored is masked. An attached terminal gets the bytes as they are, because holding
    some back would hide what a person has just typed.
    """

    def __init__(self, stream: str, outputs: OutputStore, secrets: Sequence[bytes], start: int):
        self._stream = stream
        self._outputs = outputs
        self._masker = StreamMasker(secrets)
        self.written = self._masked = self._saved = start
        self._window = bytearray()
        self._head = bytearray()
        """What is unsaved of the first bytes, which are always kept."""
        self._tail = bytearray()
        """What is unsaved of the last bytes."""
        self._saving = asyncio.Lock()
        self.grown = asyncio.Event()
        """Replaced each time that it is set."""

    @property
    def is_saved(self) -> bool:
        return self._saved == self._masked

    def write(self, data: bytes) -> None:
        self._keep(self._masker.feed(data))
        self._window += data
        del self._window[:-WINDOW_BYTES]
        self.written += len(data)
        self.grown.set()
        self.grown = asyncio.Event()

    def finish(self) -> None:
        """The process has ended, so the next save includes what masking has held back."""
        self._keep(self._masker.finish())

    def since(self, offset: int) -> bytes | None:
        """None if that is too long ago."""
        behind = self.written - offset
        if 0 <= behind <= len(self._window):
            return _last_bytes(behind, self._window)
        return None

    async def save(self) -> None:
        async with self._saving:
            head = StoredChunk(self._saved, bytes(self._head))
            size = min(self._masked - head.end, len(self._tail))
            tail = StoredChunk(self._masked - size, _last_bytes(size, self._tail))
            for chunk in (head, tail):
                if chunk.data:
                    await self._outputs.add(self._stream, chunk)
            self._saved = tail.end
            del self._head[: len(head.data)]
            del self._tail[: max(len(self._tail) - (self._masked - self._saved), 0)]

    def _keep(self, masked: bytes) -> None:
        keep = limits().output_bytes
        self._head += masked[: max(keep - self._masked, 0)]
        self._tail += masked
        del self._tail[:-keep]
        self._masked += len(masked)


def _last_bytes(size: int, data: bytearray) -> bytes:
    return bytes(data[len(data) - size :])
