"""Pushed flows."""

from relay_domain.registers import Register, RegisterDecider, Unregister
from relay_domain.runs.decide.lifecycle import providers_of
from relay_flows.compiled import check_flow, read_flow
from relay_host.processes import workers
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Answer
from relay_platform.service.process import Platform
from relay_proto.runs.pushed import (
    FLOW,
    FlowPushed,
    FlowRemoved,
    PushFlow,
    RemoveFlow,
    flow_stream,
    not_pushed,
)
from relay_proto.streams import Origin

MAX_DESCRIPTION_CHARACTERS = 2000


class FlowDecider(RegisterDecider):
    category, removal = FLOW, FlowRemoved


class Flows:
    def __init__(self, platform: Platform, runtime: Runtime) -> None:
        self._platform, self._runtime = platform, runtime

    async def push(self, origin: Origin, command: PushFlow) -> Answer:
        flow = read_flow(await self._platform.blobs.read(origin.workspace, command.flow))
        await workers.evaluate(origin.id, lambda: check_flow(flow))
        providers_of(flow.graph, command.options.provider)
        pushed = FlowPushed(
            **dict(command) | {"name": command.name or flow.spec.name},
            version=flow.spec.version,
            description=flow.spec.description[:MAX_DESCRIPTION_CHARACTERS],
        )
        stream = flow_stream(origin.workspace, pushed.name)
        return await self._runtime.execute(origin, Register(event=pushed), stream)

    async def remove(self, origin: Origin, command: RemoveFlow) -> Answer:
        removal = Unregister(
            event=FlowRemoved(name=command.name), if_missing=not_pushed(command.name).message
        )
        stream = flow_stream(origin.workspace, command.name)
        return await self._runtime.execute(origin, removal, stream)
