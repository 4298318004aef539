"""Each of the service's commands, as one append."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from relay_domain.planrelay.autopilot import Autopilot
from relay_domain.planrelay.autopilot_actions import with_all_pilots
from relay_domain.planrelay.contract_checks import interface_faults, interfaces_with_schemas
from relay_domain.planrelay.decide import drafting, require_relay
from relay_domain.planrelay.plan import WorkspacePlan
from relay_domain.planrelay.state import Relay
from relay_domain.planrelay.template_store import TemplateStore
from relay_host.processes import workers
from relay_platform.log.runtime import Runtime
from relay_platform.log.stores import EncodedAnswer
from relay_proto import jsontext
from relay_proto.faults import Fault
from relay_proto.planrelay import commands
from relay_proto.planrelay.commands import (
    GetPlan,
    ListPresets,
    ListTemplates,
    SetPlan,
    StartAutopilot,
    StopAutopilot,
)
from relay_proto.planrelay.values import (
    SavedKind,
    autopilot_stream,
    plan_stream,
    relay_stream,
    template_store_stream,
)
from relay_proto.planrelay.views import Presets, Templates
from relay_proto.streams import Command, Done, Origin

ResultT = TypeVar("ResultT")


class CommandHandlers:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def to_relay(self, origin: Origin, command: commands.RelayCommand[Any]) -> EncodedAnswer:
        stream = relay_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream)

    async def create(self, origin: Origin, command: commands.CreateRelay) -> EncodedAnswer:
        stream = relay_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream, plan_stream(origin.workspace))

    async def preflight(self, origin: Origin, query: commands.PreflightContract) -> EncodedAnswer:
        draft = jsontext.parse(query.draft)
        faults = await check_examples(query.relay_id, draft)
        return await self._ask(
            origin,
            query,
            lambda r: EncodedAnswer.of(drafting.preflight(r, query.by.role, draft, faults)),
        )

    async def submit_contract(
        self, origin: Origin, command: commands.SubmitContract
    ) -> EncodedAnswer:
        faults = await check_examples(command.relay_id, jsontext.parse(command.draft))
        return await self.to_relay(origin, drafting.Propose(**dict(command), example_faults=faults))

    async def start_autopilot(self, origin: Origin, command: StartAutopilot) -> EncodedAnswer:
        return await self._runtime.unless_repeated(origin, self._start_autopilot(origin, command))

    async def stop_autopilot(self, origin: Origin, command: StopAutopilot) -> EncodedAnswer:
        stream = autopilot_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream)

    async def set_plan(self, origin: Origin, command: SetPlan) -> EncodedAnswer:
        return await self._runtime.execute(origin, command, plan_stream(origin.workspace))

    async def get_plan(self, origin: Origin, query: GetPlan) -> EncodedAnswer:
        return EncodedAnswer.of((await self._account(origin)).view(datetime.now(UTC)))

    async def to_shelf(self, origin: Origin, command: Command[Done]) -> EncodedAnswer:
        streams = (template_store_stream(origin.workspace), plan_stream(origin.workspace))
        return await self._runtime.execute(origin, command, *streams)

    async def list_templates(self, origin: Origin, query: ListTemplates) -> EncodedAnswer:
        saved = await self._on_shelf(origin, "template")
        return EncodedAnswer.of(Templates(templates=saved))

    async def list_presets(self, origin: Origin, query: ListPresets) -> EncodedAnswer:
        return EncodedAnswer.of(Presets(presets=await self._on_shelf(origin, "preset")))

    async def _start_autopilot(self, origin: Origin, command: StartAutopilot) -> EncodedAnswer:
        stream = autopilot_stream(origin.workspace, command.relay_id)
        last: Autopilot | None = await self._runtime.read(stream, lambda autopilot: autopilot)
        whole = await self._ask(origin, command, lambda r: with_all_pilots(command, r, last))
        return await self._runtime.execute(origin, whole, stream)

    async def _ask(
        self, origin: Origin, about: commands.RelayCommand[Any], ask: Callable[[Relay], ResultT]
    ) -> ResultT:
        def as_seated(state: Relay | None) -> ResultT:
            (relay := require_relay(state)).require_seated(about.by)
            return ask(relay)

        return await self._runtime.read(relay_stream(origin.workspace, about.relay_id), as_seated)

    async def _account(self, origin: Origin) -> WorkspacePlan:
        stream = plan_stream(origin.workspace)
        return await self._runtime.read(
            stream, lambda a: WorkspacePlan(**vars(a)) if a else WorkspacePlan()
        )

    async def _on_shelf(self, origin: Origin, kind: SavedKind) -> list[Any]:
        (await self._account(origin)).require_developer(f"{kind}s")
        stream = template_store_stream(origin.workspace)
        return await self._runtime.read(
            stream, lambda s: list((s or TemplateStore()).saved(kind).values())
        )


ALL_CHECKS_SECONDS = 10
"""After so long, no further interface is begun. Each one's check has a limit of its own."""


async def check_examples(
    relay_id: str, draft: dict[str, Any], seconds: float = ALL_CHECKS_SECONDS
) -> tuple[Fault, ...]:
    deadline, faults = time.monotonic() + seconds, []
    for path, interface in interfaces_with_schemas(draft):
        if time.monotonic() > deadline:
            message = f"It was not checked: those before it took over {seconds:g} s."
            faults.append(
                Fault(path=f"{path}.schema", message=f"{message} Simplify their schemas.")
            )
        else:
            faults += await workers.evaluate(relay_id, partial(interface_faults, path, interface))
            await asyncio.sleep(0)  # Quick checks run in place, and a draft may have thousands.
    return tuple(faults)
