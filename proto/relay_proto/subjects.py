"""Every NATS subject. Only slugs go into one."""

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


class CommitHint(Model):
    """A hint that the log has grown. It may be lost, so listeners also poll."""

    versions: dict[str, int]
    """The new version of each stream, by its key."""
    resting: list[str]
    """Those that have ended, or paused."""


def command(service: str, name: str) -> str:
    return f"relay.cmd.{service}.{name}"


def committed(category: str, change: str = "*") -> str:
    """A commit's hint, at once. `change` is `rested` if any of its streams has, or else `grew`."""
    return f"relay.log.{category}.{change}"


def events(stream: Stream) -> str:
    return f"relay.evt.{stream.workspace}.{stream.category}.{stream.id}"


def events_of(workspace: str) -> str:
    return f"relay.evt.{workspace}.>"


def inbound(workspace: str) -> str:
    return f"relay.in.{workspace}"


def work(queue: str) -> str:
    return f"relay.work.{queue}"


def queue_of(pool: str, nested: bool) -> str:
    """Name a work queue. Runs that steps started have their own, which a full spawner reads."""
    return f"{pool}+nested" if nested else pool


def node(spawner: str, name: str) -> str:
    return f"relay.node.{spawner}.{name}"


class FrameHead(Model):
    """The first line of a command or an answer on the bus. The body follows it."""

    origin: Origin | None = None
    """Every command has one."""
    position: int = 0
    """In an answer, a place in the log at or after the command's events."""
    problem: Problem | None = None
    """A refusal, which has no body."""
    blob: str | None = None
    """Holds a body that is too big for the bus."""
