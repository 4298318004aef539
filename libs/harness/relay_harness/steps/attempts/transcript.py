"""What an attempt prints, in bounded memory and with its environment's secrets masked."""

from relay_harness.steps.attempts.secrets import StreamMasker, mask_secrets
from relay_proto.content import INLINE_BYTES, Content
from relay_proto.limits import limits
from relay_proto.runs.values import KeptOutput, truncation_marker


class AttemptTranscript:
    """Output is masked as it arrives, so no reader and no cut can expose a part of a secret."""

    def __init__(self) -> None:
        self.written = 0
        self._secrets: list[bytes] = []
        self._stdout = StreamMasker([])
        self._stderr = StreamMasker([])
        self._head = bytearray()
        self._tail = bytearray()

    def hide(self, secrets: list[bytes]) -> None:
        """Mask these secrets in all that is written from here on."""
        self._finish()
        self._secrets = secrets
        self._stdout = StreamMasker(secrets)
        self._stderr = StreamMasker(secrets)

    def write(self, data: bytes) -> None:
        self._append(self._stdout.feed(data))

    def write_stderr(self, data: bytes) -> None:
        """Add bytes of a second stream, which may arrive in the middle of the first's secret."""
        self._append(self._stderr.feed(data))

    def mask(self, data: bytes) -> bytes:
        return mask_secrets(data, self._secrets)

    def kept(self) -> KeptOutput | None:
        """Return the output to store. Call it only once the attempt has stopped printing."""
        self._finish()
        return self._ends(self._head, self._tail) if self.written else None

    def since(self, offset: int) -> bytes:
        """For a reader who follows along, and has had the first `offset` bytes."""
        if offset >= self.written:
            return b""
        so_far = self._ends(self._head, self._tail)
        return so_far.since(offset, so_far.content.data)

    def recent(self) -> KeptOutput | None:
        """Only the end, small enough to save every second."""
        most = INLINE_BYTES // 2
        tail = self._head[-most:] + self._tail[-most:]
        return self._ends(b"", tail[-most:]) if self.written else None

    def last_lines(self, count: int = 8) -> str:
        """Return the end of the output as short text, once the attempt has stopped printing."""
        self._finish()
        recent = self.recent()
        lines = recent.content.data.decode(errors="replace").rstrip().splitlines() if recent else []
        return "\n".join(line[:300] for line in lines[-count:])

    def _finish(self) -> None:
        self._append(self._stdout.finish() + self._stderr.finish())

    def _append(self, data: bytes) -> None:
        keep = limits().output_bytes
        room = keep - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-keep]
        self.written += len(data)

    def _ends(self, head: bytes | bytearray, tail: bytes | bytearray) -> KeptOutput:
        cut = self.written - len(head) - len(tail)
        data = b"".join([head, truncation_marker(cut) if cut else b"", tail])
        return KeptOutput(
            content=Content.of(data), written=self.written, cut=cut, tail=len(tail) if cut else 0
        )
