"""The planrelay service's handlers for commands and queries about Relays, plans and templates."""

import asyncio
import time
from collections.abc import Callable
from copy import copy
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
    """Turns each request on the bus into one append, or one read."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def execute_on_relay(
        self, origin: Origin, command: commands.RelayCommand[Any]
    ) -> EncodedAnswer:
        """Execute a command on the Relay that it names."""
        stream = relay_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream)

    async def create(self, origin: Origin, command: commands.CreateRelay) -> EncodedAnswer:
        """Create a Relay, and count it against the plan in the same append."""
        stream = relay_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream, plan_stream(origin.workspace))

    async def preflight(self, origin: Origin, query: commands.PreflightContract) -> EncodedAnswer:
        """Validate a draft of a contract, without storing it."""
        draft = jsontext.parse(query.draft)
        faults = await check_examples(query.relay_id, draft)
        return await self._read_relay(
            origin,
            query,
            lambda relay: EncodedAnswer.of(drafting.preflight(relay, query.by.role, draft, faults)),
        )

    async def submit_contract(
        self, origin: Origin, command: commands.SubmitContract
    ) -> EncodedAnswer:
        """Check a draft's examples, and then submit the draft with the result."""
        faults = await check_examples(command.relay_id, jsontext.parse(command.draft))
        return await self.execute_on_relay(
            origin, drafting.Propose(**dict(command), example_faults=faults)
        )

    async def start_autopilot(self, origin: Origin, command: StartAutopilot) -> EncodedAnswer:
        """Start an autopilot, reusing the pilots of its last start where none are given."""
        return await self._runtime.unless_repeated(origin, self._start_autopilot(origin, command))

    async def stop_autopilot(self, origin: Origin, command: StopAutopilot) -> EncodedAnswer:
        stream = autopilot_stream(origin.workspace, command.relay_id)
        return await self._runtime.execute(origin, command, stream)

    async def set_plan(self, origin: Origin, command: SetPlan) -> EncodedAnswer:
        return await self._runtime.execute(origin, command, plan_stream(origin.workspace))

    async def get_plan(self, origin: Origin, query: GetPlan) -> EncodedAnswer:
        return EncodedAnswer.of((await self._plan(origin)).view(datetime.now(UTC)))

    async def execute_on_template_store(
        self, origin: Origin, command: Command[Done]
    ) -> EncodedAnswer:
        """Save or delete a template or a preset, if the plan allows them."""
        streams = (template_store_stream(origin.workspace), plan_stream(origin.workspace))
        return await self._runtime.execute(origin, command, *streams)

    async def list_templates(self, origin: Origin, query: ListTemplates) -> EncodedAnswer:
        saved = await self._list_saved(origin, "template")
        return EncodedAnswer.of(Templates(templates=saved))

    async def list_presets(self, origin: Origin, query: ListPresets) -> EncodedAnswer:
        return EncodedAnswer.of(Presets(presets=await self._list_saved(origin, "preset")))

    async def _start_autopilot(self, origin: Origin, command: StartAutopilot) -> EncodedAnswer:
        stream = autopilot_stream(origin.workspace, command.relay_id)
        last: Autopilot | None = await self._runtime.read(stream, lambda autopilot: autopilot)
        completed = await self._read_relay(
            origin, command, lambda relay: with_all_pilots(command, relay, last)
        )
        return await self._runtime.execute(origin, completed, stream)

    async def _read_relay(
        self, origin: Origin, command: commands.RelayCommand[Any], read: Callable[[Relay], ResultT]
    ) -> ResultT:
        """Read a Relay's state, after checking that the command's sender holds its seat."""

        def as_seated(state: Relay | None) -> ResultT:
            relay = require_relay(state)
            relay.require_seated(command.by)
            return read(relay)

        return await self._runtime.read(relay_stream(origin.workspace, command.relay_id), as_seated)

    async def _plan(self, origin: Origin) -> WorkspacePlan:
        stream = plan_stream(origin.workspace)
        return await self._runtime.read(stream, lambda plan: copy(plan or WorkspacePlan()))

    async def _list_saved(self, origin: Origin, kind: SavedKind) -> list[Any]:
        (await self._plan(origin)).require_developer(f"{kind}s")
        stream = template_store_stream(origin.workspace)
        return await self._runtime.read(
            stream, lambda store: list((store or TemplateStore()).saved(kind).values())
        )


ALL_CHECKS_SECONDS = 10
"""After this long, no further interface is checked. Each check has its own limit too."""


async def check_examples(
    relay_id: str, draft: dict[str, Any], seconds: float = ALL_CHECKS_SECONDS
) -> tuple[Fault, ...]:
    """Check a draft's examples against their schemas, without holding up any other Relay."""
    deadline = time.monotonic() + seconds
    faults = []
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
