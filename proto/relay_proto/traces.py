"""W3C trace contexts. A span's id is derived, so a child can name it before it has been sent."""

import re
import secrets
from hashlib import sha256
from typing import NamedTuple
from zlib import crc32

_TRACEPARENT = re.compile(r"00-((?!0{32})[0-9a-f]{32})-((?!0{16})[0-9a-f]{16})-([0-9a-f]{2})")


class TraceContext(NamedTuple):
    trace_id: str
    span_id: str
    flags: str

    @staticmethod
    def parse(traceparent: str | None) -> "TraceContext | None":
        match = _TRACEPARENT.fullmatch(traceparent or "")
        return TraceContext(*match.groups()) if match else None

    @staticmethod
    def of(traceparent: str | None) -> "TraceContext":
        """That one if it is valid, else a new trace, whose id says that Relay made it up."""
        if offered := TraceContext.parse(traceparent):
            return offered
        random = secrets.token_hex(12)
        return TraceContext(_checksum(random) + random, random[-16:], "01")

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.flags}"

    @property
    def sampled(self) -> bool:
        return bool(int(self.flags, 16) & 1)

    @property
    def began_in_relay(self) -> bool:
        """No caller has decided whether to sample this trace."""
        return self.trace_id[:8] == _checksum(self.trace_id[8:])

    @property
    def is_placeholder(self) -> bool:
        """It was made up, so what starts under it is a root."""
        return self.span_id == self.trace_id[-16:] and self.began_in_relay

    def child(self, *path: str | int) -> "TraceContext":
        name = "/".join([self.trace_id, self.span_id, *map(str, path)])
        return TraceContext(self.trace_id, sha256(name.encode()).hexdigest()[:16], self.flags)


def root_span(traceparent: str | None, category: str, id: str) -> TraceContext:
    """That of a run, an agent, a Relay or a message, which was begun under `traceparent`."""
    return TraceContext.of(traceparent).child(category, id)


def attempt_span(run: TraceContext, step: str, attempt: int) -> TraceContext:
    return run.child("attempt", step, attempt)


def _checksum(text: str) -> str:
    return f"{crc32(text.encode()):08x}"


def traceparent_or_new(offered: str | None = None) -> str:
    """The W3C `traceparent` that a caller offered if it is valid, else that of a new trace."""
    return TraceContext.of(offered).traceparent
