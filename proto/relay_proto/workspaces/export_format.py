"""Writing and reading an export: gzip around a header, records and a checksum.

A record is a line of JSON, its head, then `size` bytes of body and a line break.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from gzip import BadGzipFile, GzipFile
from hashlib import sha256
from io import BufferedReader
from typing import IO, Annotated

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from relay_proto.errors import InvalidArchive, faults_of
from relay_proto.limits import KIB
from relay_proto.workspaces.records import FORMAT, FORMAT_VERSION, AnyHead, End, Header, Record

MAX_LINE_BYTES = 64 * KIB
_GZIP, _FASTEST = 31, 1
_ADVICE = "Copy it again, or make a new one with `relay export`."


def damaged(cause: str) -> InvalidArchive:
    return InvalidArchive(f"The export is damaged: {cause}. {_ADVICE}")


def too_new(header_release: object, cause: str) -> InvalidArchive:
    return InvalidArchive(
        f"The export is from a later release, {str(header_release)[:40]}: {cause}. "
        "Upgrade Relay, then import it."
    )


class Writer:
    """Gathers records. `drain` gives the file's next bytes, and may run in a thread."""

    def __init__(self, header: Header) -> None:
        self._gathered = bytearray(header.encode() + b"\n")
        self._checksum, self._gzip = sha256(), zlib.compressobj(_FASTEST, wbits=_GZIP)

    @property
    def gathered_bytes(self) -> int:
        return len(self._gathered)

    def add(self, record: Record) -> None:
        self._gathered += b"%b\n%b\n" % (record.head.encode(), record.body)

    def drain(self) -> bytes:
        data, self._gathered = self._gathered, bytearray()
        self._checksum.update(data)
        return self._gzip.compress(data)

    def finish(self) -> bytes:
        rest = self.drain()
        self.add(Record(End(sha256=self._checksum.hexdigest())))
        return rest + self.drain() + self._gzip.flush()


class Reader:
    """Only a reader that has come to the end knows that the file is whole."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._file = BufferedReader(GzipFile(fileobj=file, mode="rb"), MAX_LINE_BYTES)
        line = b""
        with _refusing(), suppress(BadGzipFile):
            line = self._file.readline(MAX_LINE_BYTES)
        self.header = _header(line)
        self._checksum = sha256(line)

    @property
    def checksum(self) -> str:
        return self._checksum.hexdigest()

    def __iter__(self) -> Iterator[Record]:
        parse = _heads().validate_json
        with _refusing():
            while line := self._file.readline(MAX_LINE_BYTES):
                if len(line) < MAX_LINE_BYTES and not line.endswith(b"\n"):
                    break
                head = parse(line)
                body = self._file.read(head.size + 1)
                if isinstance(head, End):
                    return self._check(head)
                self._checksum.update(line + body)
                yield Record(head, body[:-1])
            raise EOFError

    def _check(self, end: End) -> None:
        if end.sha256 != self.checksum:
            raise damaged("its checksum does not match")
        if self._file.read(1):
            raise damaged("more follows its end")


@cache
def _heads() -> TypeAdapter[AnyHead]:
    return TypeAdapter(Annotated[AnyHead, Field(discriminator="kind")])


def _header(line: bytes) -> Header:
    """Every version of the format starts with a line that has these three fields."""
    try:
        fields = from_json(line)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InvalidArchive("That is not an export of Relay's. `relay export` makes one.")
    if isinstance(version := fields.get("version"), int) and version > FORMAT_VERSION:
        cause = f"its format is version {version}, and this release reads up to {FORMAT_VERSION}"
        raise too_new(fields.get("release"), cause)
    with _refusing():
        return Header.model_validate_json(line)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise InvalidArchive(f"The export is cut off. {_ADVICE}") from None
    except (BadGzipFile, zlib.error) as error:
        raise damaged(f"it does not decompress ({error})") from None
    except ValidationError as error:
        raise damaged(f"a record cannot be read ({str(faults_of(error)[0])[:200]})") from None
