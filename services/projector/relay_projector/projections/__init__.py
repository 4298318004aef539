"""The rows that each event changes, with one module for each feature.

A projection is pure and reads no table, so the way in which events are batched changes no result.
Start reading at `runs`.
"""

from collections.abc import Iterable

from relay_projector.projections import agents, messages, planrelay, runs
from relay_projector.tables import RowChange
from relay_proto.agents.values import AGENT
from relay_proto.messages.values import MAILBOX, MESSAGE
from relay_proto.planrelay.values import RELAY
from relay_proto.runs.values import RUN
from relay_proto.streams import RecordedEvent, Stream

_BY_CATEGORY = {
    RUN: runs.project,
    AGENT: agents.project,
    MESSAGE: messages.project,
    MAILBOX: messages.project,
    RELAY: planrelay.project,
}


def project(recorded: RecordedEvent) -> Iterable[RowChange]:
    """Return the row changes for one event.

    Events of other categories are not even decoded, since this process may not know their types.
    """
    projection = _BY_CATEGORY.get(Stream.of(recorded.stream).category)
    return projection(recorded) if projection else ()
