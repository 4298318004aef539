"""Pushed flows."""

from relay_flows.compiled import check_flow, read_flow
from relay_flows.run.lifecycle import providers_of
from relay_harness.processes import workers
from relay_platform.registers import Register, RegisterDecider, Unregister
from relay_platform.runtime import Runtime
from relay_platform.service import Platform
from relay_platform.stores import Answer
from relay_proto.messages import Origin
from relay_proto.runs.pushed import (
    FLOW,
    FlowPushed,
    FlowRemoved,
    PushFlow,
    RemoveFlow,
    flow_stream,
    not_pushed,
)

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
