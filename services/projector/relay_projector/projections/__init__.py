"""The rows that each event changes. Nothing is read, so batching changes no result."""

from collections.abc import Iterable

from relay_projector.projections import agents, mail, relays, runs
from relay_projector.projections.rows import Put
from relay_proto.agents.terms import AGENT
from relay_proto.mail.terms import MAILBOX, MESSAGE
from relay_proto.messages import Recorded, Stream
from relay_proto.relays.terms import RELAY
from relay_proto.runs.terms import RUN

_BY_CATEGORY = {
    RUN: runs.project,
    AGENT: agents.project,
    MESSAGE: mail.project,
    MAILBOX: mail.project,
    RELAY: relays.project,
}


def project(recorded: Recorded) -> Iterable[Put]:
    """The events of other categories are not decoded: this process may not know their types."""
    of_category = _BY_CATEGORY.get(Stream.of(recorded.stream).category)
    return of_category(recorded) if of_category else ()
