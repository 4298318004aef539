"""The rows that each event changes. Nothing is read, so batching changes no result."""

from collections.abc import Iterable

from relay_projector.projections import agents, runs
from relay_projector.projections import messages as mail
from relay_projector.projections import planrelay as relays
from relay_projector.tables import RowChange
from relay_proto.agents.values import AGENT
from relay_proto.messages.values import MAILBOX, MESSAGE
from relay_proto.planrelay.values import RELAY
from relay_proto.runs.values import RUN
from relay_proto.streams import RecordedEvent, Stream

_BY_CATEGORY = {
    RUN: runs.project,
    AGENT: agents.project,
    MESSAGE: mail.project,
    MAILBOX: mail.project,
    RELAY: relays.project,
}


def project(recorded: RecordedEvent) -> Iterable[RowChange]:
    """The events of other categories are not decoded: this process may not know their types."""
    of_category = _BY_CATEGORY.get(Stream.of(recorded.stream).category)
    return of_category(recorded) if of_category else ()
