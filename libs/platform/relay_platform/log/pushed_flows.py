"""Reading a pushed flow straight from the log, for whoever starts a run of it."""

from datetime import datetime
from typing import NamedTuple

from pydantic_core import from_json

from relay_platform.log.event_log import EventLog
from relay_platform.postgres.vault import Vault
from relay_proto.runs.events import FlowPushed
from relay_proto.runs.values import FLOW, flow_not_pushed, flow_stream
from relay_proto.streams import RecordedEvent


class PushedFlowRecord(NamedTuple):
    stream: str
    time: datetime
    event: FlowPushed

    @staticmethod
    def of(recorded: RecordedEvent) -> "PushedFlowRecord":
        event = recorded.event()
        assert isinstance(event, FlowPushed)
        return PushedFlowRecord(recorded.stream, recorded.time, event)


async def find_pushed_flow(log: EventLog, workspace: str, name: str) -> PushedFlowRecord:
    for recorded in await log.last_events_of_open_streams(
        FLOW, workspace, flow_stream(workspace, name).id
    ):
        return PushedFlowRecord.of(recorded)
    raise flow_not_pushed(name)


async def stored_env(vault: Vault, *streams: str) -> dict[str, str]:
    """Of a pushed flow, and then of a trigger."""
    env: dict[str, str] = {}
    for stream in streams:
        env |= from_json(await vault.open(stream) or b"{}")
    return env
