"""The orchestrator's handlers for commands and queries about runs, pushed flows and triggers."""

from typing import Any

from relay_domain.events.payloads import input_faults
from relay_domain.events.state import Trigger
from relay_domain.registers import Register, Unregister
from relay_domain.runs.views import answer_query, requested_version
from relay_flows.compiled import check_flow, providers_of, read_flow
from relay_host.processes import workers
from relay_platform.log.pushed_flows import find_pushed_flow
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import EncodedAnswer
from relay_platform.service.platform import Platform
from relay_proto.errors import InvalidRequest
from relay_proto.events.commands import AddTrigger, ListTriggers, RemoveTrigger
from relay_proto.events.values import TRIGGER, trigger_stream
from relay_proto.events.views import TriggerList
from relay_proto.runs.commands import PushFlow, RemoveFlow, RunCommand
from relay_proto.runs.events import FlowPushed, FlowRemoved
from relay_proto.runs.values import flow_not_pushed, flow_stream, run_stream
from relay_proto.streams import Origin, Stream

MAX_DESCRIPTION_CHARACTERS = 2000


class CommandHandlers:
    """Turns each request on the bus into one append, or one read."""

    def __init__(self, platform: Platform, runtime: Runtime) -> None:
        self._platform = platform
        self._runtime = runtime

    async def execute_on_run(self, origin: Origin, command: RunCommand[Any]) -> EncodedAnswer:
        """Execute a command on its run's stream."""
        stream = run_stream(origin.workspace, command.run_id)
        return await self._runtime.execute(origin, command, stream)

    async def query_run(self, origin: Origin, query: RunCommand[Any]) -> EncodedAnswer:
        """Answer a query from its run's state, now or at the version that it asks for."""
        return await self._runtime.read(
            run_stream(origin.workspace, query.run_id),
            lambda run: EncodedAnswer.of(answer_query(query, origin.workspace, run)),
            requested_version(query),
            origin=origin,
        )

    async def push_flow(self, origin: Origin, command: PushFlow) -> EncodedAnswer:
        """Check a flow, and store it under its name.

        A pushed flow has no decider of its own. The handler builds the event, and `Register` asks
        the shared decider in `relay_domain.registers` to append that event.
        """
        flow = read_flow(await self._platform.blobs.read(origin.workspace, command.flow))
        # The slow parts of the check run in a worker process, to keep the event loop free.
        await workers.evaluate(origin.id, lambda: check_flow(flow))
        # The result is not needed. The call raises if a prompt step has no provider.
        providers_of(flow.graph, command.options.provider)
        pushed = FlowPushed(
            **dict(command) | {"name": command.name or flow.spec.name},
            version=flow.spec.version,
            description=flow.spec.description[:MAX_DESCRIPTION_CHARACTERS],
        )
        stream = flow_stream(origin.workspace, pushed.name)
        return await self._runtime.execute(origin, Register(event=pushed), stream)

    async def remove_flow(self, origin: Origin, command: RemoveFlow) -> EncodedAnswer:
        removal = Unregister(
            event=FlowRemoved(name=command.name), if_missing=flow_not_pushed(command.name).message
        )
        stream = flow_stream(origin.workspace, command.name)
        return await self._runtime.execute(origin, removal, stream)

    async def add_trigger(self, origin: Origin, command: AddTrigger) -> EncodedAnswer:
        """Add a trigger, after checking that it fits the input of its flow.

        If the command is a repeat and the check now fails, return the first try's answer.
        """
        return await self._runtime.unless_repeated(origin, self._add_trigger(origin, command))

    async def remove_trigger(self, origin: Origin, command: RemoveTrigger) -> EncodedAnswer:
        stream = trigger_stream(origin.workspace, command.name)
        return await self._runtime.execute(origin, command, stream)

    async def list_triggers(self, origin: Origin, query: ListTriggers) -> EncodedAnswer:
        """List the workspace's triggers by name. A trigger's stream is open until its removal."""
        events = await self._platform.log.last_events_of_open_streams(TRIGGER, origin.workspace)
        views = [await self._runtime.read(Stream.of(last.stream), Trigger.view) for last in events]
        return EncodedAnswer.of(TriggerList(triggers=sorted(views, key=lambda view: view.name)))

    async def _add_trigger(self, origin: Origin, command: AddTrigger) -> EncodedAnswer:
        spec = command.spec
        workspace = origin.workspace
        if spec.run:
            pushed = await find_pushed_flow(self._platform.log, workspace, spec.run)
            flow = read_flow(await self._platform.blobs.read(workspace, pushed.event.flow))
            if faults := list(input_faults(spec, flow.spec.input or {})):
                raise InvalidRequest(f"The trigger does not fit the input of {spec.run!r}:", faults)
        return await self._runtime.execute(origin, command, trigger_stream(workspace, spec.name))
