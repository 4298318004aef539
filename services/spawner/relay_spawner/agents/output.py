"""Buffers an agent's raw output, on its way to Postgres and to any attached terminal."""

import asyncio
from collections.abc import Sequence

from relay_harness.steps.attempts.secrets import StreamMasker
from relay_platform.postgres.outputs import OutputStore, StoredChunk
from relay_proto.limits import KIB, limits

WINDOW_BYTES = 64 * KIB
"""How far an attached terminal may fall behind before it gets a snapshot of the screen.

This many of the newest raw bytes are kept in memory, as the "window".
"""


class OutputBuffer:
    """The output of one incarnation. Byte offsets continue from the previous incarnation's.

    The first bytes (the head) and the last bytes (the tail) are kept, so a flood of output or an
    outage of Postgres loses only the middle. Stored output has its secrets masked. An attached
    terminal gets the raw bytes, because masking delays bytes that might begin a secret, which would
    hide what a person has just typed.
    """

    def __init__(
        self, stream: str, outputs: OutputStore, secrets: Sequence[bytes], start: int
    ) -> None:
        self._stream = stream
        self._outputs = outputs
        self._masker = StreamMasker(secrets)
        self.written = start
        """The offset just past the last byte that the process has printed."""
        self._masked_end = start
        """The offset just past the last byte that has been through the masker."""
        self._saved_end = start
        """The offset up to which `save` has stored or skipped the output."""
        self._window = bytearray()
        self._head = bytearray()
        """What is unsaved of the first bytes, which are always kept."""
        self._tail = bytearray()
        """What is unsaved of the last bytes."""
        self._saving = asyncio.Lock()
        self.grown = asyncio.Event()
        """Set when output arrives, and then replaced with a new event for the next wait."""

    @property
    def is_saved(self) -> bool:
        """Whether `save` has nothing to store."""
        return self._saved_end == self._masked_end

    def write(self, data: bytes) -> None:
        """Add what the process has printed, and wake whoever waits on `grown`."""
        self._keep(self._masker.feed(data))
        self._window += data
        del self._window[:-WINDOW_BYTES]
        self.written += len(data)
        self.grown.set()
        self.grown = asyncio.Event()

    def finish(self) -> None:
        """Mark the process's end, so that the next save includes what masking has held back."""
        self._keep(self._masker.finish())

    def since(self, offset: int) -> bytes | None:
        """Return the raw output from `offset` on, or None if that is no longer in the window."""
        behind = self.written - offset
        if 0 <= behind <= len(self._window):
            return _last_bytes(behind, self._window)
        return None

    async def save(self) -> None:
        """Store the first and the last bytes that are unsaved. Writes may go on meanwhile."""
        async with self._saving:
            head = StoredChunk(self._saved_end, bytes(self._head))
            # The tail may overlap the head, so take only the bytes that come after the head.
            size = min(self._masked_end - head.end, len(self._tail))
            tail = StoredChunk(self._masked_end - size, _last_bytes(size, self._tail))
            for chunk in (head, tail):
                if chunk.data:
                    await self._outputs.add(self._stream, chunk)
            self._saved_end = tail.end
            del self._head[: len(head.data)]
            written_meanwhile = self._masked_end - self._saved_end
            del self._tail[: max(len(self._tail) - written_meanwhile, 0)]

    def _keep(self, masked: bytes) -> None:
        limit = limits().output_bytes
        self._head += masked[: max(limit - self._masked_end, 0)]
        self._tail += masked
        del self._tail[:-limit]
        self._masked_end += len(masked)


def _last_bytes(size: int, data: bytearray) -> bytes:
    return bytes(data[len(data) - size :])
