"""Keeps what an attempt prints, in bounded memory and with its secrets masked.

`relay logs` follows the transcript while the attempt runs, and the attempt's outcome stores it.
"""

from relay_harness.steps.attempts.secrets import StreamMasker, mask_secrets
from relay_proto.content import INLINE_BYTES, Content
from relay_proto.limits import limits
from relay_proto.runs.values import KeptOutput, truncation_marker


class AttemptTranscript:
    """The start and the end of an attempt's output. The middle of a long output is cut.

    Output is masked as it arrives, so no reader and no cut can expose a part of a secret.
    """

    def __init__(self) -> None:
        self.written = 0
        self._secrets: list[bytes] = []
        self._stdout = StreamMasker([])
        self._stderr = StreamMasker([])
        self._head = bytearray()
        self._tail = bytearray()

    def hide(self, secrets: list[bytes]) -> None:
        """Mask these secrets in all that is written from here on."""
        self._flush()
        self._secrets = secrets
        self._stdout = StreamMasker(secrets)
        self._stderr = StreamMasker(secrets)

    def write(self, data: bytes) -> None:
        """Add bytes from stdout, or text of Relay's own."""
        self._append(self._stdout.feed(data))

    def write_stderr(self, data: bytes) -> None:
        """Add bytes from stderr, which may arrive in the middle of a secret on stdout."""
        self._append(self._stderr.feed(data))

    def mask(self, data: bytes) -> bytes:
        """Mask the attempt's secrets in a text that is not part of the transcript."""
        return mask_secrets(data, self._secrets)

    def kept(self) -> KeptOutput | None:
        """Return the output to store. Call it only once the attempt has stopped printing."""
        self._flush()
        return self._join_ends(self._head, self._tail) if self.written else None

    def since(self, offset: int) -> bytes:
        """Return the output after the first `offset` bytes, for a reader who follows along."""
        if offset >= self.written:
            return b""
        so_far = self._join_ends(self._head, self._tail)
        return so_far.since(offset, so_far.content.data)

    def recent(self) -> KeptOutput | None:
        """Return only the end of the output, which is small enough to save every second."""
        max_bytes = INLINE_BYTES // 2
        tail = self._head[-max_bytes:] + self._tail[-max_bytes:]
        return self._join_ends(b"", tail[-max_bytes:]) if self.written else None

    def last_lines(self, count: int = 8) -> str:
        """Return the end of the output as short text, once the attempt has stopped printing."""
        self._flush()
        recent = self.recent()
        lines = recent.content.data.decode(errors="replace").rstrip().splitlines() if recent else []
        return "\n".join(line[:300] for line in lines[-count:])

    def _flush(self) -> None:
        """Add the bytes that the maskers hold back as the possible start of a secret."""
        self._append(self._stdout.finish() + self._stderr.finish())

    def _append(self, data: bytes) -> None:
        max_bytes = limits().output_bytes
        room = max_bytes - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-max_bytes]
        self.written += len(data)

    def _join_ends(self, head: bytes | bytearray, tail: bytes | bytearray) -> KeptOutput:
        cut = self.written - len(head) - len(tail)
        data = b"".join([head, truncation_marker(cut) if cut else b"", tail])
        return KeptOutput(
            content=Content.of(data), written=self.written, cut=cut, tail=len(tail) if cut else 0
        )
