"""Responses that are not JSON models: downloads, and the frames of server-sent events."""

from fastapi import Response

from relay_proto.events.cloudevents import encode_cloud_event
from relay_proto.streams import RecordedEvent

BYTES = "application/octet-stream"
MARKDOWN = "text/markdown"
SSE = "text/event-stream"
NO_SNIFF = {"X-Content-Type-Options": "nosniff"}
"""Keeps a browser from rendering a download, which may hold anything that a step wrote."""

SSE_PING_SECONDS = 5
END_FRAME = b"event: end\ndata: {}\n\n"
"""Tells the reader that no events follow. A stream that stops without it was cut off."""


def bytes_response(data: bytes, headers: dict[str, str] | None = None) -> Response:
    """Return raw bytes as a download."""
    return Response(data, headers=(headers or {}) | NO_SNIFF, media_type=BYTES)


def event_frame(id: int, event: RecordedEvent) -> bytes:
    """Encode a CloudEvent as a server-sent event. A reader resumes with `id` in `Last-Event-ID`."""
    return b"id: %d\ndata: %b\n\n" % (id, encode_cloud_event(event))
