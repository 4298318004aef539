"""As much of a long text as a page shows."""

from contextlib import suppress
from typing import NamedTuple

from relay_gateway.calls import Call
from relay_gateway.console.formatting import pretty
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.limits import KIB

EXCERPT_BYTES = 16 * KIB


class Excerpt(NamedTuple):
    text: str
    is_whole: bool = True
    blob: str | None = None
    """Where the rest is."""

    @staticmethod
    def of(text: str, blob: str | None = None) -> "Excerpt":
        return Excerpt(text[:EXCERPT_BYTES], len(text) <= EXCERPT_BYTES, blob)


async def json_excerpt(call: Call, content: Content) -> Excerpt:
    """Of a blob, only the first chunk is read."""
    if content.blob and not content.loaded:
        data = await anext(call.platform.blobs.chunks(call.workspace, content.blob))
    else:
        data = content.data
    text = data.decode(errors="replace")
    if len(text) <= EXCERPT_BYTES:
        with suppress(ValueError):
            value = jsontext.parse(text)
            text = value if isinstance(value, str) else pretty(value)
    return Excerpt.of(text, content.blob)
