"""The basic types of event sourcing: commands, events, and the streams that hold events.

Each feature derives its own commands and events from the classes here.
"""

import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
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
"""Turns the fields of an event's stored shape into those of its next shape."""

INBOUND = "inbound"
"""The category of the streams that hold events from outside."""


class ContentHolder(Model):
    """The base of commands and events, whose large values are kept in blobs."""

    def contents(self) -> Sequence[Content | None]:
        """Return all the content named here. A blob must be stored before an event names it."""
        return ()

    def attachments(self) -> Sequence[Content]:
        """Return the content whose bytes a decider reads, which the runtime loads first."""
        return ()

    def blobs(self) -> dict[str, Content]:
        """Return the contents that are blobs, by their hashes."""
        return {content.blob: content for content in self.contents() if content and content.blob}


class Command(ContentHolder, Generic[AnswerT]):
    """A request to a service, whose type argument is the model of the answer.

    A command that changes nothing is a query, and travels the same way.
    """

    subject: ClassVar[str]
    """The NATS subject. A command that has none never leaves its service."""
    timeout_seconds: ClassVar[float] = 3
    """How long a dead or frozen replica can delay the command, before it is sent again."""

    @classmethod
    def answer_type(cls) -> type[AnswerT]:
        """Return the model of the command's answer."""
        for base in cls.__mro__:
            if arguments := getattr(base, "__pydantic_generic_metadata__", {}).get("args"):
                answer: type[AnswerT] = arguments[0]
                return answer
        raise TypeError(f"{cls.__name__} does not name its answer")


class Done(Model):
    """The answer of a command that has nothing to report."""


class Event(ContentHolder):
    """A fact in the log. To change its shape, add an upcaster from the last shape to the new."""

    type: ClassVar[str]
    """The name under which the event is stored and published, such as `relay.run.started`."""
    upcasters: ClassVar[tuple[Upcaster, ...]] = ()
    """One function for each earlier shape, the oldest first."""
    _by_type: ClassVar[dict[str, Any]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        Event._by_type[cls.type] = cls

    @classmethod
    def schema_version(cls) -> int:
        """Return the number of the event's present shape, from 1."""
        return len(cls.upcasters) + 1

    @property
    def stored_type(self) -> str:
        """The type that the log has for the event. It differs only for an event from outside."""
        return self.type


def decode_event(event_type: str, schema_version: int, data: bytes) -> Event:
    """Parse a stored event, and upcast it to today's shape."""
    if event_type not in Event._by_type:
        _import_all_events()
    event_class: type[Event] | None = Event._by_type.get(event_type)
    if event_class is None or schema_version > event_class.schema_version():
        raise ValueError(f"{event_type} v{schema_version} is from a later release. Upgrade Relay.")
    if schema_version == event_class.schema_version():
        return event_class.model_validate_json(data)
    fields = from_json(data)
    for upcast in event_class.upcasters[schema_version - 1 :]:
        fields = upcast(fields)
    return event_class.model_validate(fields)


class Stream(NamedTuple):
    """The identity of the events of one thing, such as a run or a mailbox."""

    category: str
    id: str
    workspace: str

    @property
    def key(self) -> str:
        """The stream's name in the log. The id precedes the workspace, for lookups by id prefix."""
        return "/".join(self)

    @staticmethod
    def of(key: str) -> "Stream":
        """Parse a stream's key."""
        return Stream(*key.split("/"))


def named_stream(category: str, name: str, workspace: str) -> Stream:
    """Return the stream of a thing that a user has named, with a hash of the name as its id.

    A stream's id goes into NATS subjects, where no text that a user typed may go.
    """
    return Stream(category, sha256(name.encode(errors="replace")).hexdigest()[:32], workspace)


class Origin(Model):
    """Who sent a command, in which workspace, and as part of which trace."""

    id: str
    """The idempotency key, which the sender fixes before the first try."""
    workspace: Slug
    actor: str
    traceparent: str | None = None
    digest: str | None = None
    """A hash of the request, to compare with a repeat's. Without it, the command is hashed."""
    sealed: str | None = None
    """An encrypted secret, kept beside the command's first stream until that closes."""


class RecordedEvent(NamedTuple):
    """An event as the log holds it: its encoded data, with its place and its origin."""

    position: int
    """The event's place in the whole log."""
    stream: str
    version: int
    """The event's number in its stream, from 1."""
    type: str
    schema_version: int
    time: datetime
    command_id: str
    actor: str
    traceparent: str
    imported: bool
    """The event came with an import, so it must cause no effect."""
    data: bytes

    @property
    def is_inbound(self) -> bool:
        """Whether this is a CloudEvent from outside."""
        return self.stream.startswith(f"{INBOUND}/")

    @property
    def key(self) -> str:
        """Identifies the event within its workspace. Unlike the position, it outlasts an import."""
        return f"{self.stream.rpartition('/')[0]}/{self.version}"

    def event(self) -> Event:
        """Decode the event."""
        event_type = "relay.inbound.received" if self.is_inbound else self.type
        return decode_event(event_type, self.schema_version, self.data)


def event_types() -> dict[str, type[Event]]:
    """Return every event class of Relay's, by its type."""
    _import_all_events()
    return {
        name: event_class
        for name, event_class in Event._by_type.items()
        if event_class.__module__.startswith("relay_proto.")
    }


@cache
def _import_all_events() -> None:
    """Import all of `relay_proto`. An event class is known only once its module is imported."""
    for module in walk_packages(relay_proto.__path__, "relay_proto."):
        import_module(module.name)


def new_id() -> str:
    """Return a random id of 16 hexadecimal digits."""
    return secrets.token_hex(8)
