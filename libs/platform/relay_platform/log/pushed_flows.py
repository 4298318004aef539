"""Reading a pushed flow straight from the log, for whoever starts a run of it."""

from datetime import datetime
from typing import NamedTuple

from pydantic_core import from_json

from relay_platform.log.event_log import EventLog
from relay_platform.postgres.vault import Vault
from relay_proto.runs.pushed import FLOW, FlowPushed, flow_stream, not_pushed
from relay_proto.streams import Recorded


class Pushed(NamedTuple):
    stream: str
    time: datetime
    event: FlowPushed

    @staticmethod
    def of(recorded: Recorded) -> "Pushed":
        event = recorded.event()
        assert isinstance(event, FlowPushed)
        return Pushed(recorded.stream, recorded.time, event)


async def find_pushed(log: EventLog, workspace: str, name: str) -> Pushed:
    for recorded in await log.last_of_open(FLOW, workspace, flow_stream(workspace, name).id):
        return Pushed.of(recorded)
    raise not_pushed(name)


async def stored_env(vault: Vault, *streams: str) -> dict[str, str]:
    """Of a pushed flow, and then of a trigger."""
    env: dict[str, str] = {}
    for stream in streams:
        env |= from_json(await vault.open(stream) or b"{}")
    return env
