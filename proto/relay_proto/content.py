"""Bytes in a command or an event: inline when they are small text, else a blob."""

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
    """A blob's bytes never travel with it: whoever needs them attaches them."""

    text: str | None = None
    blob: Sha256 | None = None
    size: int | None = None
    """Of a blob, if whoever named it had its bytes."""

    @model_validator(mode="after")
    def _is_text_or_blob(self) -> Self:
        if (self.text is None) == (self.blob is None):
            raise ValueError("Give either text or blob.")
        return self

    @classmethod
    def of(cls, data: bytes) -> Self:
        if len(data) <= INLINE_BYTES:
            with suppress(UnicodeDecodeError):
                return cls(text=data.decode())
        return cls.blob_of(data)

    @classmethod
    def blob_of(cls, data: bytes) -> Self:
        content = cls(blob=sha256(data).hexdigest(), size=len(data))
        vars(content).update(_attached=data, _new=True)
        return content

    @property
    def loaded(self) -> bool:
        return self.text is not None or "_attached" in vars(self)

    @property
    def data(self) -> bytes:
        return self._attached if self.text is None else self.text.encode()

    @cached_property
    def value(self) -> Any:
        """The JSON that it holds, parsed once. It must not be changed."""
        return jsontext.DECODER.decode(self.data.decode())

    @property
    def is_new(self) -> bool:
        """It is a blob that this process made, and that may not be stored yet."""
        return "_new" in vars(self)

    def detached(self) -> Self:
        """A copy that holds no blob's bytes in memory."""
        return type(self)(text=self.text, blob=self.blob, size=self.size)

    def attach(self, data: bytes) -> None:
        vars(self)["_attached"] = data

    @cached_property
    def _attached(self) -> bytes:
        """Not a private attribute of Pydantic's, which would triple the cost of each instance."""
        raise BlobNotLoaded([self])


class BlobNotLoaded(Exception):
    """A rule needs the bytes of these blobs. The runtime attaches them, and asks again."""

    def __init__(self, contents: list[Content]) -> None:
        super().__init__(f"blob {contents[0].blob} was not attached")
        self.contents = contents


def require_loaded(contents: Iterable[Content]) -> None:
    """Ask for many at once, so that the rule does not start again for each."""
    if unread := [content for content in contents if not content.loaded]:
        raise BlobNotLoaded(unread)
