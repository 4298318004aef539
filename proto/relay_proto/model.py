"""The base class of every contract, and the two types of id that most contracts use."""

from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

SLUG_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"

Slug = Annotated[str, StringConstraints(pattern=SLUG_PATTERN)]
"""An id that is safe as a token of a NATS subject, a file name and a segment of a URL."""

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


if TYPE_CHECKING:  # A type checker cannot follow a metaclass whose base is computed.
    _Base = BaseModel
else:

    class _NeverAbstract(type(BaseModel)):
        """Pydantic's classes are ABCs, which makes each `match` on events several times slower."""

        __instancecheck__ = type.__instancecheck__

    class _Base(BaseModel, metaclass=_NeverAbstract):
        pass


class Model(_Base):
    """An immutable value that is stored or sent as JSON.

    Unknown fields are ignored, so that one release can read what the next one writes.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True)

    def encode(self) -> bytes:
        """Return the model as JSON, without the fields that are None."""
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)
