"""What an attempt prints, in bounded memory and with its environment's secrets masked."""

import os
import re
from collections.abc import Mapping

from relay_proto.content import INLINE_BYTES, Content
from relay_proto.limits import limits
from relay_proto.runs.terms import KeptOutput, cut_mark

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|^OTEL_.*HEADERS", re.IGNORECASE)
_SHORTEST_SECRET = 8


def secrets_in(env: Mapping[str, str]) -> list[bytes]:
    values = (os.fsencode(value) for name, value in env.items() if _SECRET_NAME.search(name))
    return sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)


def masked(data: bytes, secrets: list[bytes]) -> bytes:
    """Keeps the length, so that offsets hold."""
    for secret in secrets:
        data = data.replace(secret, b"*" * len(secret))
    return data


class Transcript:
    def __init__(self) -> None:
        self.secrets: list[bytes] = []
        self.written = 0
        self._head = bytearray()
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        keep = limits().output_bytes
        room = keep - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-keep]
        self.written += len(data)

    def mask(self, data: bytes) -> bytes:
        return masked(data, self.secrets)

    def kept(self) -> KeptOutput | None:
        return self._ends(self._head, self._tail) if self.written else None

    def since(self, offset: int) -> bytes:
        """For a reader who follows along, and has had the first `offset` bytes."""
        kept = self.kept() if offset < self.written else None
        return kept.since(offset, kept.content.data) if kept else b""

    def recent(self) -> KeptOutput | None:
        """Only the end, small enough to save every second."""
        most = INLINE_BYTES // 2
        tail = self._tail[-2 * most :]
        if len(self._tail) < 2 * most:
            tail = self._head[-2 * most :] + tail
        return self._ends(b"", self.mask(bytes(tail))[-most:]) if self.written else None

    def last_lines(self, count: int = 8) -> str:
        recent = self.recent()
        lines = recent.content.data.decode(errors="replace").rstrip().splitlines() if recent else []
        return "\n".join(line[:300] for line in lines[-count:])

    def _ends(self, head: bytes | bytearray, tail: bytes | bytearray) -> KeptOutput:
        cut = self.written - len(head) - len(tail)
        data = self.mask(b"".join([head, cut_mark(cut) if cut else b"", tail]))
        return KeptOutput(
            content=Content.of(data), written=self.written, cut=cut, tail=len(tail) if cut else 0
        )
