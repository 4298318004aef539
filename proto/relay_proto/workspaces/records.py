"""What an export holds, in the order of the file."""

from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, Field, NonNegativeInt, StringConstraints

from relay_proto.limits import MIB
from relay_proto.model import SLUG_PATTERN, Model, Sha256, Slug

FORMAT, FORMAT_VERSION = "relay-export", 1
MAX_BODY_BYTES = 64 * MIB

LocalKey = Annotated[str, StringConstraints(pattern=f"^[a-z]{{1,32}}/{SLUG_PATTERN[1:]}")]
"""A stream's `category/id`. The workspace is the importer's choice."""
_Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
_Version = Annotated[int, Field(ge=1, lt=2**31 - 2**20)]


class Header(Model):
    format: str
    version: int
    release: str
    workspace: Slug
    position: NonNegativeInt
    """The file has the workspace as it was at this position of its stack's log."""
    time: AwareDatetime


class Head(Model):
    size: int = Field(default=0, ge=0, le=MAX_BODY_BYTES)
    """Of the record's body, in bytes."""


class StreamHead(Head):
    kind: Literal["stream"] = "stream"
    stream: LocalKey
    version: _Version
    closed: bool
    resting: bool


class BlobHead(Head):
    """Its body is the next piece of the blob."""

    kind: Literal["blob"] = "blob"
    sha256: Sha256
    last: bool


class OutputHead(Head):
    kind: Literal["output"] = "output"
    stream: LocalKey
    start: int = Field(ge=0, lt=2**62)


class EventHead(Head):
    """Its body is the event's data, as the log holds it."""

    kind: Literal["event"] = "event"
    stream: LocalKey
    version: _Version
    type: _Text
    schema_version: int = Field(ge=1, lt=2**15)
    time: AwareDatetime
    command_id: _Text
    actor: _Text
    traceparent: _Text


class End(Head):
    kind: Literal["end"] = "end"
    sha256: Sha256
    """Of all that comes before this line."""


AnyHead = StreamHead | BlobHead | OutputHead | EventHead | End


class Record(NamedTuple):
    head: AnyHead
    body: bytes = b""
