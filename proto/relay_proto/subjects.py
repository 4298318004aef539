"""Every NATS subject. Only slugs go into one."""

from relay_proto.messages import Stream
from relay_proto.model import Model

ALL_EVENTS = "relay.evt.>"
ALL_INBOUND = "relay.in.*"
ALL_WORK = "relay.work.*"
INBOXES = "_INBOX"
COMMITTED = "relay.log.committed"


class Committed(Model):
    """A hint, on `COMMITTED`, that the log has grown. It may be lost, so listeners also poll."""

    versions: dict[str, int]
    """The new version of each stream, by its key."""
    resting: list[str]
    """Those that have ended, or paused."""


def command(service: str, name: str) -> str:
    return f"relay.cmd.{service}.{name}"


def events(stream: Stream) -> str:
    return f"relay.evt.{stream.workspace}.{stream.category}.{stream.id}"


def events_of(workspace: str) -> str:
    return f"relay.evt.{workspace}.>"


def inbound(workspace: str) -> str:
    return f"relay.in.{workspace}"


def work(pool: str) -> str:
    return f"relay.work.{pool}"


def node(spawner: str, name: str) -> str:
    return f"relay.node.{spawner}.{name}"
