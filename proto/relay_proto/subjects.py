"""Every NATS subject, and the two models that the bus itself sends: commit hints and frame heads.

Only slugs may go into a subject.
"""

from relay_proto.errors import Problem
from relay_proto.model import Model
from relay_proto.streams import Origin, Stream

ALL_EVENTS = "relay.evt.>"
EVENTS_STREAM = "RELAY_EVENTS"
"""The JetStream stream that keeps `ALL_EVENTS`."""
ALL_INBOUND = "relay.in.*"
ALL_WORK = "relay.work.*"
INBOXES = "_INBOX"
DIGEST = "relay.log.digest"
"""All that one process has committed, merged into at most twenty hints a second."""
PRUNED = "relay.log.pruned"
"""A hint that a prune has removed streams, for the spawners that have their folders."""


def command(service: str, name: str) -> str:
    """Return the subject on which a service's replicas take a command."""
    return f"relay.cmd.{service}.{name}"


def committed(category: str, change: str = "*") -> str:
    """Return the subject of the hints that go out at once for a category's commits.

    `change` is `rested` if one of the commit's streams has ended or paused, or else `grew`.
    """
    return f"relay.log.{category}.{change}"


def events(stream: Stream) -> str:
    """Return the subject on which a stream's events are published."""
    return f"relay.evt.{stream.workspace}.{stream.category}.{stream.id}"


def events_of(workspace: str) -> str:
    """Return the wildcard for all the events of a workspace."""
    return f"relay.evt.{workspace}.>"


def inbound(workspace: str) -> str:
    """Return the subject on which a workspace takes CloudEvents from outside."""
    return f"relay.in.{workspace}"


def work(queue: str) -> str:
    """Return the subject of a work queue."""
    return f"relay.work.{queue}"


def queue_of(pool: str, nested: bool) -> str:
    """Name a work queue. Runs that steps started have their own, which a full spawner reads."""
    return f"{pool}+nested" if nested else pool


def node(spawner: str, name: str) -> str:
    """Return the subject on which one spawner takes a command."""
    return f"relay.node.{spawner}.{name}"


class CommitHint(Model):
    """A hint that the log has grown. It may be lost, so listeners also poll."""

    versions: dict[str, int]
    """The new version of each stream, by its key."""
    resting: list[str]
    """The keys of the streams that have ended or paused."""


class FrameHead(Model):
    """The first line of a command or an answer on the bus. The body follows it."""

    origin: Origin | None = None
    """Who sent the command. Every command has one."""
    position: int = 0
    """In an answer, a place in the log at or after the command's events."""
    problem: Problem | None = None
    """A refusal, which has no body."""
    blob: str | None = None
    """The hash of the blob that holds the body, if that is too big for the bus."""
