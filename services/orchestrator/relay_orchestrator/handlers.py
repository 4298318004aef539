"""Adding, removing and listing triggers."""

from relay_domain.events.decide import Trigger
from relay_domain.events.payloads import input_faults
from relay_flows.compiled import read_flow
from relay_platform.log.pushed_flows import find_pushed
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Answer
from relay_platform.service.process import Platform
from relay_proto.errors import InvalidRequest
from relay_proto.events.triggers import (
    TRIGGER,
    AddTrigger,
    ListTriggers,
    RemoveTrigger,
    TriggerList,
    trigger_stream,
)
from relay_proto.streams import Origin, Stream


class Desk:
    def __init__(self, platform: Platform, runtime: Runtime) -> None:
        self._platform, self._runtime = platform, runtime

    async def add(self, origin: Origin, command: AddTrigger) -> Answer:
        return await self._runtime.unless_repeated(origin, self._add(origin, command))

    async def remove(self, origin: Origin, command: RemoveTrigger) -> Answer:
        stream = trigger_stream(origin.workspace, command.name)
        return await self._runtime.execute(origin, command, stream)

    async def list(self, origin: Origin, query: ListTriggers) -> Answer:
        views = [
            await self._runtime.read(Stream.of(last.stream), Trigger.view)
            for last in await self._platform.log.last_of_open(TRIGGER, origin.workspace)
        ]
        return Answer.of(TriggerList(triggers=sorted(views, key=lambda view: view.name)))

    async def _add(self, origin: Origin, command: AddTrigger) -> Answer:
        spec, workspace = command.spec, origin.workspace
        if spec.run:
            pushed = await find_pushed(self._platform.log, workspace, spec.run)
            flow = read_flow(await self._platform.blobs.read(workspace, pushed.event.flow))
            if faults := list(input_faults(spec, flow.spec.input or {})):
                raise InvalidRequest(f"The trigger does not fit the input of {spec.run!r}:", faults)
        return await self._runtime.execute(origin, command, trigger_stream(workspace, spec.name))
