"""Each of the service's commands, as one append."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from relay_domain.planrelay.autopilot import Autopilot
from relay_domain.planrelay.autopilot_actions import with_all_pilots
from relay_domain.planrelay.decide import drafting, existing
from relay_domain.planrelay.plan import Account
from relay_domain.planrelay.state import Relay
from relay_domain.planrelay.template_store import Shelf
from relay_planrelay.examples import example_faults
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import Answer
from relay_proto import jsontext
from relay_proto.planrelay import commands, plans
from relay_proto.planrelay.autopilot import StartAutopilot, StopAutopilot, autopilot_stream
from relay_proto.planrelay.plans import plan_stream, shelf_stream
from relay_proto.planrelay.values import relay_stream
from relay_proto.streams import Command, Done, Origin

ResultT = TypeVar("ResultT")


class Desk:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def to_relay(self, origin: Origin, command: commands.RelayCommand[Any]) -> Answer:
        stream = relay_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream)

    async def create(self, origin: Origin, command: commands.CreateRelay) -> Answer:
        stream = relay_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream, plan_stream(origin.workspace))

    async def preflight(self, origin: Origin, query: commands.PreflightContract) -> Answer:
        draft = jsontext.parse(query.draft)
        faults = await example_faults(query.relay_id, draft)
        return await self._ask(
            origin, query, lambda r: Answer.of(drafting.preflight(r, query.by.role, draft, faults))
        )

    async def submit_contract(self, origin: Origin, command: commands.SubmitContract) -> Answer:
        faults = await example_faults(command.relay_id, jsontext.parse(command.draft))
        return await self.to_relay(origin, drafting.Propose(**dict(command), example_faults=faults))

    async def start_autopilot(self, origin: Origin, command: StartAutopilot) -> Answer:
        return await self._runtime.unless_repeated(origin, self._start_autopilot(origin, command))

    async def stop_autopilot(self, origin: Origin, command: StopAutopilot) -> Answer:
        stream = autopilot_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream)

    async def set_plan(self, origin: Origin, command: plans.SetPlan) -> Answer:
        return await self._runtime.execute(origin, command, plan_stream(origin.workspace))

    async def get_plan(self, origin: Origin, query: plans.GetPlan) -> Answer:
        return Answer.of((await self._account(origin)).view(datetime.now(UTC)))

    async def to_shelf(self, origin: Origin, command: Command[Done]) -> Answer:
        streams = (shelf_stream(origin.workspace), plan_stream(origin.workspace))
        return await self._runtime.execute(origin, command, *streams)

    async def list_templates(self, origin: Origin, query: plans.ListTemplates) -> Answer:
        saved = await self._on_shelf(origin, "template")
        return Answer.of(plans.Templates(templates=saved))

    async def list_presets(self, origin: Origin, query: plans.ListPresets) -> Answer:
        return Answer.of(plans.Presets(presets=await self._on_shelf(origin, "preset")))

    async def _start_autopilot(self, origin: Origin, command: StartAutopilot) -> Answer:
        stream = autopilot_stream(origin.workspace, command.relay_id)
        last: Autopilot | None = await self._runtime.read(stream, lambda autopilot: autopilot)
        whole = await self._ask(origin, command, lambda r: with_all_pilots(command, r, last))
        return await self._runtime.execute(origin, whole, stream)

    async def _ask(
        self, origin: Origin, about: commands.RelayCommand[Any], ask: Callable[[Relay], ResultT]
    ) -> ResultT:
        def as_seated(state: Relay | None) -> ResultT:
            (relay := existing(state)).require_seated(about.by)
            return ask(relay)

        return await self._runtime.read(relay_stream(origin.workspace, about.relay_id), as_seated)

    async def _account(self, origin: Origin) -> Account:
        stream = plan_stream(origin.workspace)
        return await self._runtime.read(stream, lambda a: Account(**vars(a)) if a else Account())

    async def _on_shelf(self, origin: Origin, kind: plans.SavedKind) -> list[Any]:
        (await self._account(origin)).require_developer(f"{kind}s")
        stream = shelf_stream(origin.workspace)
        return await self._runtime.read(stream, lambda s: list((s or Shelf()).saved(kind).values()))
