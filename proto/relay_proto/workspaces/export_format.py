"""The file format of an exported workspace, with its writer and its reader.

The file is gzip around a header, records and a checksum. A record is a line of JSON, which is its
head, and then `size` bytes of body and a line break. The heads are defined here in the order of the
file.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from gzip import BadGzipFile, GzipFile
from hashlib import sha256
from io import BufferedReader
from typing import IO, Annotated, Literal, NamedTuple

from pydantic import (
    AwareDatetime,
    Field,
    NonNegativeInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import from_json

from relay_proto.errors import InvalidArchive
from relay_proto.faults import faults_of
from relay_proto.limits import KIB, MIB
from relay_proto.model import SLUG_PATTERN, Model, Sha256, Slug

FORMAT = "relay-export"
FORMAT_VERSION = 1
MAX_BODY_BYTES = 64 * MIB
MAX_LINE_BYTES = 64 * KIB
EXPORT_PATH = "/v1/export"
IMPORT_PATH = "/v1/import"
EXPORT_MEDIA_TYPE = "application/octet-stream"

_GZIP_WBITS = 31
_FASTEST_LEVEL = 1
_ADVICE = "Copy it again, or make a new one with `relay export`."

LocalKey = Annotated[str, StringConstraints(pattern=f"^[a-z]{{1,32}}/{SLUG_PATTERN[1:]}")]
"""A stream's `category/id`. The workspace is the importer's choice."""
_Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
_Version = Annotated[int, Field(ge=1, lt=2**31 - 2**20)]


class ExportHeader(Model):
    """The first line of an export."""

    format: str
    version: int
    release: str
    workspace: Slug
    position: NonNegativeInt
    """The file has the workspace as it was at this position of its stack's log."""
    time: AwareDatetime


class RecordHead(Model):
    """The line that starts a record."""

    size: int = Field(default=0, ge=0, le=MAX_BODY_BYTES)
    """The size of the record's body, in bytes."""


class StreamHead(RecordHead):
    """A stream at its last version. The record has no body."""

    kind: Literal["stream"] = "stream"
    stream: LocalKey
    version: _Version
    closed: bool
    resting: bool


class BlobHead(RecordHead):
    """A piece of a blob. The record's body is the piece."""

    kind: Literal["blob"] = "blob"
    sha256: Sha256
    last: bool


class OutputHead(RecordHead):
    """A chunk of an agent's output. The record's body is the chunk."""

    kind: Literal["output"] = "output"
    stream: LocalKey
    start: int = Field(ge=0, lt=2**62)


class EventHead(RecordHead):
    """An event. The record's body is the event's data, as the log holds it."""

    kind: Literal["event"] = "event"
    stream: LocalKey
    version: _Version
    type: _Text
    schema_version: int = Field(ge=1, lt=2**15)
    time: AwareDatetime
    command_id: _Text
    actor: _Text
    traceparent: _Text


class EndHead(RecordHead):
    """The last record."""

    kind: Literal["end"] = "end"
    sha256: Sha256
    """The checksum of all that comes before this line."""


AnyHead = StreamHead | BlobHead | OutputHead | EventHead | EndHead


class ExportRecord(NamedTuple):
    """A record's head and its body."""

    head: AnyHead
    body: bytes = b""


def damaged_export(cause: str) -> InvalidArchive:
    """Return the error for an export that cannot be read."""
    return InvalidArchive(f"The export is damaged: {cause}. {_ADVICE}")


def export_too_new(header_release: object, cause: str) -> InvalidArchive:
    """Return the error for an export that only a later release can read."""
    return InvalidArchive(
        f"The export is from a later release, {str(header_release)[:40]}: {cause}. "
        "Upgrade Relay, then import it."
    )


class ExportWriter:
    """Buffers records, and compresses them into the bytes of an export."""

    def __init__(self, header: ExportHeader) -> None:
        self._buffer = bytearray(header.encode() + b"\n")
        self._checksum = sha256()
        self._gzip = zlib.compressobj(_FASTEST_LEVEL, wbits=_GZIP_WBITS)

    @property
    def gathered_bytes(self) -> int:
        """How many bytes are buffered."""
        return len(self._buffer)

    def add(self, record: ExportRecord) -> None:
        """Buffer a record."""
        self._buffer += b"%b\n%b\n" % (record.head.encode(), record.body)

    def drain(self) -> bytes:
        """Empty the buffer, and return the file's next bytes. This may run in a thread."""
        data = self._buffer
        self._buffer = bytearray()
        self._checksum.update(data)
        return self._gzip.compress(data)

    def finish(self) -> bytes:
        """Return the rest of the file, with its checksum."""
        rest = self.drain()
        self.add(ExportRecord(EndHead(sha256=self._checksum.hexdigest())))
        return rest + self.drain() + self._gzip.flush()


class ExportReader:
    """Iterates over the records of an export, and raises `InvalidArchive` if it is damaged.

    Only a reader that has come to the end knows that the file is whole.
    """

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._file = BufferedReader(GzipFile(fileobj=file, mode="rb"), MAX_LINE_BYTES)
        line = b""
        with _as_invalid_archive(), suppress(BadGzipFile):
            line = self._file.readline(MAX_LINE_BYTES)
        self.header = _parse_header(line)
        self._checksum = sha256(line)

    @property
    def checksum(self) -> str:
        """The checksum of what has been read so far."""
        return self._checksum.hexdigest()

    def __iter__(self) -> Iterator[ExportRecord]:
        parse = _head_adapter().validate_json
        with _as_invalid_archive():
            while line := self._file.readline(MAX_LINE_BYTES):
                if len(line) < MAX_LINE_BYTES and not line.endswith(b"\n"):
                    break
                head = parse(line)
                body = self._file.read(head.size + 1)
                if isinstance(head, EndHead):
                    return self._check_end(head)
                self._checksum.update(line + body)
                yield ExportRecord(head, body[:-1])
            raise EOFError

    def _check_end(self, end: EndHead) -> None:
        if end.sha256 != self.checksum:
            raise damaged_export("its checksum does not match")
        if self._file.read(1):
            raise damaged_export("more follows its end")


@cache
def _head_adapter() -> TypeAdapter[AnyHead]:
    return TypeAdapter(Annotated[AnyHead, Field(discriminator="kind")])


def _parse_header(line: bytes) -> ExportHeader:
    """Parse the first line, which has `format`, `version` and `release` in every format version."""
    try:
        fields = from_json(line)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InvalidArchive("That is not an export of Relay's. `relay export` makes one.")
    if isinstance(version := fields.get("version"), int) and version > FORMAT_VERSION:
        cause = f"its format is version {version}, and this release reads up to {FORMAT_VERSION}"
        raise export_too_new(fields.get("release"), cause)
    with _as_invalid_archive():
        return ExportHeader.model_validate_json(line)


@contextmanager
def _as_invalid_archive() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise InvalidArchive(f"The export is cut off. {_ADVICE}") from None
    except (BadGzipFile, zlib.error) as error:
        raise damaged_export(f"it does not decompress ({error})") from None
    except ValidationError as error:
        raise damaged_export(
            f"a record cannot be read ({str(faults_of(error)[0])[:200]})"
        ) from None
