"""Reads pushed flows straight from the log, for the services that start runs of them.

The gateway does so for a request that names a flow, and the orchestrator for a trigger.
"""

from datetime import datetime
from typing import NamedTuple

from pydantic_core import from_json

from relay_platform.log.event_log import EventLog
from relay_platform.postgres.vault import Vault
from relay_proto.runs.events import FlowPushed
from relay_proto.runs.values import FLOW, flow_not_pushed, flow_stream
from relay_proto.streams import RecordedEvent


class PushedFlowRecord(NamedTuple):
    """The latest push of a flow, with the key of its stream and the time of the push."""

    stream: str
    time: datetime
    event: FlowPushed

    @staticmethod
    def of(recorded: RecordedEvent) -> "PushedFlowRecord":
        """Build the record from a recorded `FlowPushed` event."""
        event = recorded.event()
        assert isinstance(event, FlowPushed)
        return PushedFlowRecord(recorded.stream, recorded.time, event)


async def find_pushed_flow(log: EventLog, workspace: str, name: str) -> PushedFlowRecord:
    """Return the flow that was last pushed under a name, or raise `NotFound`."""
    for recorded in await log.last_events_of_open_streams(
        FLOW, workspace, flow_stream(workspace, name).id
    ):
        return PushedFlowRecord.of(recorded)
    raise flow_not_pushed(name)


async def stored_env(vault: Vault, *streams: str) -> dict[str, str]:
    """Merge the sealed environments of some streams, such as a pushed flow's and a trigger's.

    A later stream's variables replace an earlier one's.
    """
    env: dict[str, str] = {}
    for stream in streams:
        env |= from_json(await vault.open(stream) or b"{}")
    return env
