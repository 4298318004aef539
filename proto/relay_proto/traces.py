"""W3C trace contexts, which tie events, attempts and agents to the trace that began them.

A span's id is derived from its parent's, so a child can name a span before the projector sends it.
"""

import re
import secrets
from hashlib import sha256
from typing import NamedTuple
from zlib import crc32

_TRACEPARENT = re.compile(r"00-((?!0{32})[0-9a-f]{32})-((?!0{16})[0-9a-f]{16})-([0-9a-f]{2})")


class TraceContext(NamedTuple):
    """The parts of a `traceparent` header."""

    trace_id: str
    span_id: str
    flags: str

    @staticmethod
    def parse(traceparent: str | None) -> "TraceContext | None":
        """Parse a `traceparent`, or return None if it is not valid."""
        match = _TRACEPARENT.fullmatch(traceparent or "")
        return TraceContext(*match.groups()) if match else None

    @staticmethod
    def of(traceparent: str | None) -> "TraceContext":
        """Parse a `traceparent`, or else begin a trace whose id shows that Relay began it."""
        if offered := TraceContext.parse(traceparent):
            return offered
        random_hex = secrets.token_hex(12)
        return TraceContext(_checksum(random_hex) + random_hex, random_hex[-16:], "01")

    @property
    def traceparent(self) -> str:
        """The context as a header's value."""
        return f"00-{self.trace_id}-{self.span_id}-{self.flags}"

    @property
    def sampled(self) -> bool:
        """Whether the trace's flags ask for it to be recorded."""
        return bool(int(self.flags, 16) & 1)

    @property
    def began_in_relay(self) -> bool:
        """Whether Relay began the trace, so that no caller has decided whether to sample it."""
        return self.trace_id[:8] == _checksum(self.trace_id[8:])

    @property
    def is_placeholder(self) -> bool:
        """Whether Relay made the span's id up, so that what starts under it is a root span."""
        return self.span_id == self.trace_id[-16:] and self.began_in_relay

    def child(self, *path: str | int) -> "TraceContext":
        """Derive the context of a child span. The same path always gives the same id."""
        name = "/".join([self.trace_id, self.span_id, *map(str, path)])
        return TraceContext(self.trace_id, sha256(name.encode()).hexdigest()[:16], self.flags)


def traceparent_or_new(offered: str | None = None) -> str:
    """Return the caller's `traceparent` if it is valid, or else that of a new trace."""
    return TraceContext.of(offered).traceparent


def root_span(traceparent: str | None, category: str, id: str) -> TraceContext:
    """Derive the span of a run, an agent, a Relay or a message that began under `traceparent`."""
    return TraceContext.of(traceparent).child(category, id)


def attempt_span(run: TraceContext, step: str, attempt: int) -> TraceContext:
    """Derive the span of an attempt from that of its run."""
    return run.child("attempt", step, attempt)


def _checksum(text: str) -> str:
    return f"{crc32(text.encode()):08x}"
