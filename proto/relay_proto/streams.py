"""What commands and events have in common."""

import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import sha256
from importlib import import_module
from pkgutil import walk_packages
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pydantic_core import from_json

import relay_proto
from relay_proto.content import Content
from relay_proto.model import Model, Slug

AnswerT = TypeVar("AnswerT", bound=Model)
Upcaster = Callable[[dict[str, Any]], dict[str, Any]]

INBOUND = "inbound"
"""The category of events from outside."""


class ContentHolder(Model):
    def contents(self) -> Sequence[Content | None]:
        """All the content that it names. A blob must be stored before an event names it."""
        return ()

    def attachments(self) -> Sequence[Content]:
        """The content whose bytes a decider reads."""
        return ()

    def blobs(self) -> dict[str, Content]:
        return {content.blob: content for content in self.contents() if content and content.blob}


class Command(ContentHolder, Generic[AnswerT]):
    """A request to a service. One that changes nothing is a query, and travels the same way."""

    subject: ClassVar[str]
    timeout_seconds: ClassVar[float] = 3
    """How long a dead or frozen replica can delay it, before it is sent again."""

    @classmethod
    def answer_type(cls) -> type[AnswerT]:
        for base in cls.__mro__:
            if arguments := getattr(base, "__pydantic_generic_metadata__", {}).get("args"):
                answer: type[AnswerT] = arguments[0]
                return answer
        raise TypeError(f"{cls.__name__} does not name its answer")


class Done(Model):
    """The answer of a command that has nothing to say."""


class Event(ContentHolder):
    """A fact. To change its shape, add an upcaster from the last shape to the new one."""

    type: ClassVar[str]
    upcasters: ClassVar[tuple[Upcaster, ...]] = ()
    _by_type: ClassVar[dict[str, Any]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        Event._by_type[cls.type] = cls

    @classmethod
    def schema_version(cls) -> int:
        return len(cls.upcasters) + 1

    @property
    def stored_type(self) -> str:
        """The type that the log has for it."""
        return self.type


def decode_event(event_type: str, schema_version: int, data: bytes) -> Event:
    """Read a stored event in today's shape."""
    kind: type[Event] | None = Event._by_type.get(event_type)
    if kind is None or schema_version > kind.schema_version():
        raise ValueError(f"{event_type} v{schema_version} is from a later release. Upgrade Relay.")
    if schema_version == kind.schema_version():
        return kind.model_validate_json(data)
    fields = from_json(data)
    for upcast in kind.upcasters[schema_version - 1 :]:
        fields = upcast(fields)
    return kind.model_validate(fields)


class Stream(NamedTuple):
    """The events of one thing. Its key starts with the id, so that a prefix can be looked up."""

    category: str
    id: str
    workspace: str

    @property
    def key(self) -> str:
        return "/".join(self)

    @staticmethod
    def of(key: str) -> "Stream":
        return Stream(*key.split("/"))


def named_stream(category: str, name: str, workspace: str) -> Stream:
    """A stream's id goes into subjects, where no name that a user typed may go."""
    return Stream(category, sha256(name.encode(errors="replace")).hexdigest()[:32], workspace)


class Origin(Model):
    """Who sent a command, and as part of what. The sender fixes `id` before the first try."""

    id: str
    workspace: Slug
    actor: str
    traceparent: str | None = None
    digest: str | None = None
    """Stands for the request when a repeat is compared. Without it, the command is hashed."""
    sealed: str | None = None
    """An encrypted secret, kept beside the command's first stream until that closes."""


class RecordedEvent(NamedTuple):
    """An event as the log holds it."""

    position: int
    stream: str
    version: int
    type: str
    schema_version: int
    time: datetime
    command_id: str
    actor: str
    traceparent: str
    imported: bool
    data: bytes

    @property
    def is_inbound(self) -> bool:
        return self.stream.startswith(f"{INBOUND}/")

    @property
    def key(self) -> str:
        """Stands for it within its workspace. Unlike its position, this outlasts an import."""
        return f"{self.stream.rpartition('/')[0]}/{self.version}"

    def event(self) -> Event:
        kind = "relay.inbound.received" if self.is_inbound else self.type
        return decode_event(kind, self.schema_version, self.data)


def new_id() -> str:
    return secrets.token_hex(8)


def event_types() -> dict[str, type[Event]]:
    for module in walk_packages(relay_proto.__path__, "relay_proto."):
        import_module(module.name)
    known = Event._by_type.items()
    return {name: kind for name, kind in known if kind.__module__.startswith("relay_proto.")}
