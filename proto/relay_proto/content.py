"""Bytes in a command or an event: inline if they are small text, and otherwise a blob.

This keeps every event small, however big a prompt, a handoff or an artifact is.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any, Self

from pydantic import model_validator

from relay_proto import jsontext
from relay_proto.limits import KIB
from relay_proto.model import Model, Sha256

# JSON can spell a byte in six, and a few such fields must still fit in one event.
INLINE_BYTES = 8 * KIB


class Content(Model):
    """Either inline text, or the hash of a blob.

    A blob's bytes never travel with the model. Whoever needs them attaches them.
    """

    text: str | None = None
    """The content itself, if it is inline."""
    blob: Sha256 | None = None
    """The SHA-256 of the blob that holds the content."""
    size: int | None = None
    """The blob's size in bytes, if whoever named it had its bytes."""

    @model_validator(mode="after")
    def _is_text_or_blob(self) -> Self:
        if (self.text is None) == (self.blob is None):
            raise ValueError("Give either text or blob.")
        return self

    @classmethod
    def of(cls, data: bytes) -> Self:
        """Wrap bytes: inline if they are a little UTF-8, and otherwise as a new blob."""
        if len(data) <= INLINE_BYTES:
            with suppress(UnicodeDecodeError):
                return cls(text=data.decode())
        return cls.blob_of(data)

    @classmethod
    def blob_of(cls, data: bytes) -> Self:
        """Wrap bytes as a new blob, which is not stored yet."""
        content = cls(blob=sha256(data).hexdigest(), size=len(data))
        vars(content).update(_attached=data, _new=True)
        return content

    @property
    def loaded(self) -> bool:
        """Whether the bytes are at hand."""
        return self.text is not None or "_attached" in vars(self)

    @property
    def data(self) -> bytes:
        """The bytes. Raises `BlobNotLoaded` for a blob whose bytes are not attached."""
        return self._attached if self.text is None else self.text.encode()

    @cached_property
    def value(self) -> Any:
        """The content parsed as JSON. It is parsed once and shared, so do not change it."""
        return jsontext.DECODER.decode(self.data.decode())

    @property
    def is_new(self) -> bool:
        """Whether this process made the blob, which may then not be stored yet."""
        return "_new" in vars(self)

    def detached(self) -> Self:
        """Return a copy that holds no blob's bytes in memory."""
        return type(self)(text=self.text, blob=self.blob, size=self.size)

    def attach(self, data: bytes) -> None:
        """Attach the blob's bytes."""
        vars(self)["_attached"] = data

    @cached_property
    def _attached(self) -> bytes:
        """The blob's bytes, which `attach` sets in the instance's dictionary.

        A private attribute of Pydantic's would triple the cost of each instance.
        """
        raise BlobNotLoaded([self])


class BlobNotLoaded(Exception):
    """A decider needs these blobs. The runtime loads them, and calls the decider again."""

    def __init__(self, contents: list[Content]) -> None:
        super().__init__(f"blob {contents[0].blob} was not attached")
        self.contents = contents


def require_loaded(contents: Iterable[Content]) -> None:
    """Raise `BlobNotLoaded` for all missing blobs at once, so that a decider restarts only once."""
    if unread := [content for content in contents if not content.loaded]:
        raise BlobNotLoaded(unread)
