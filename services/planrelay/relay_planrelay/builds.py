"""Cancels the runs of `relay planrelay implement` that the owner no longer authorizes."""

from collections.abc import Sequence

from relay_domain.planrelay.build_flow import BUILD_FLOW, BuildOrigin
from relay_platform.log.runtime import Runtime
from relay_platform.log.subscribers import Reactor
from relay_platform.service.platform import Platform
from relay_proto.planrelay import events
from relay_proto.planrelay.values import relay_stream
from relay_proto.runs.commands import CancelRun
from relay_proto.runs.events import RunResumed, RunStarted
from relay_proto.runs.values import RUN
from relay_proto.streams import Origin, RecordedEvent, Stream, new_id

_MAY_WITHDRAW = (events.AuthorizationsSet.type, *(kind.type for kind in events.STATUS_AFTER))
_EVENT_TYPES = (*_MAY_WITHDRAW, RunResumed.type)
_STARTS_A_BUILD = f"""type = '{RunStarted.type}' AND position('"{BUILD_FLOW}"' in data) > 0"""
_LIVE_BUILDS = f"""
    SELECT stream, data FROM events JOIN (
        SELECT stream FROM streams WHERE stream > '{RUN}/' AND stream < '{RUN}/~' AND NOT closed
        AND split_part(stream, '/', 3) = ANY($1)
    ) AS live USING (stream) WHERE version = 1 AND {_STARTS_A_BUILD}
"""


class BuildCanceller(Reactor):
    """Compares each live build with its Relay as it is now, so a repeat changes nothing.

    This also happens when a run starts or is resumed, since that can race with a withdrawal.
    """

    name = "builds"
    condition = f"type IN {_EVENT_TYPES} OR {_STARTS_A_BUILD}"

    def __init__(self, platform: Platform, runtime: Runtime) -> None:
        self._platform = platform
        self._runtime = runtime

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        workspaces = list({Stream.of(event.stream).workspace for event in events})
        for key, data in await self._platform.database.fetch(_LIVE_BUILDS, workspaces):
            if build := BuildOrigin.of(RunStarted.model_validate_json(data)):
                await self._cancel_if_withdrawn(Stream.of(key), build)

    async def _cancel_if_withdrawn(self, run: Stream, build: BuildOrigin) -> None:
        relay = relay_stream(run.workspace, build.relay_id)
        if reason := await self._runtime.read(relay, build.why_withdrawn):
            origin = Origin(id=new_id(), workspace=run.workspace, actor="planrelay")
            await self._platform.bus.request(origin, CancelRun(run_id=run.id, reason=reason))
