"""Actions on a Relay, and on a workspace's plan, templates and presets.

The routes, the MCP tools and the console all call these. Commands go to the planrelay service,
which decides whether the caller may do what it asks.
"""

from typing import Any

from relay_domain.planrelay.build_flow import BuildOrigin
from relay_gateway.calls import Call
from relay_gateway.contents import json_content
from relay_gateway.planrelay.queries import RelayAccess
from relay_harness.providers.registry import vendor_faults
from relay_proto.agents.values import AgentEnvironment
from relay_proto.errors import InvalidContract, InvalidRequest, LimitExceeded, NotAuthorized
from relay_proto.limits import limits
from relay_proto.model import Model
from relay_proto.planrelay.commands import (
    GetPlan,
    ListPresets,
    ListTemplates,
    RelayCommand,
    SavePreset,
    SaveTemplate,
    SetPlan,
    StartAutopilot,
)
from relay_proto.planrelay.requests import AutopilotRequest, PlanRequest
from relay_proto.planrelay.values import BUILDERS, AutopilotOptions, Preset, Template, relay_stream
from relay_proto.planrelay.views import PlanView, Presets, Templates
from relay_proto.runs.events import RunStarted
from relay_proto.streams import AnswerT, Done, Stream


async def send_command(
    call: Call, access: RelayAccess, command_type: type[RelayCommand[AnswerT]], **fields: Any
) -> AnswerT:
    """Send a command to a Relay in the caller's name, and return the answer."""
    command = command_type(relay_id=access.stream.id, by=access.participant, **fields)
    return await call.send(command, access.stream.workspace)


def encode_draft(contract: dict[str, Any]) -> str:
    """Encode a draft of a contract as JSON. Only its size and its depth are checked here."""
    data = json_content(contract, "contract", InvalidContract).data
    if len(data) > limits().contract_bytes:
        raise LimitExceeded(
            f"The contract takes {len(data):,} bytes, over {limits().describe('contract_bytes')}. "
            "Shorten its examples."
        )
    return data.decode()


async def start_autopilot(call: Call, access: RelayAccess, request: AutopilotRequest) -> None:
    """Start an autopilot, which spawns an agent for each seat that the request names."""
    pilots = {seat: getattr(request, seat) for seat in BUILDERS if getattr(request, seat)}
    faults = [
        fault for seat, pilot in pilots.items() for fault in vendor_faults(pilot.cli, f"{seat}.cli")
    ]
    if faults:
        raise InvalidRequest("The request has faults:", faults)
    command = StartAutopilot(
        relay_id=access.stream.id,
        pilots=pilots,
        agent_ids={seat: call.derive_id(f"pilot {seat}") for seat in BUILDERS},
        options=AutopilotOptions(**_fields_for(AutopilotOptions, request)),
    )
    environment = AgentEnvironment(**_fields_for(AgentEnvironment, request))
    await call.send(command, access.stream.workspace, environment.encode())


async def require_authorized_build(call: Call, run: Stream) -> None:
    """Refuse to resume or fork a run of `relay planrelay implement` that is no longer authorized.

    The planrelay service would only cancel such a run again, after it had cost something.
    """
    [first] = await call.platform.log.read_stream(run.key, 0, 1)
    started = first.event()
    mandate = BuildOrigin.of(started) if isinstance(started, RunStarted) else None
    if not mandate:
        return
    relay = relay_stream(run.workspace, mandate.relay_id)
    if reason := await call.gateway.runtime.read(relay, mandate.why_withdrawn):
        raise NotAuthorized(
            f"{reason} This run goes on only once its contract is agreed and authorized: "
            f"`relay planrelay authorize {mandate.relay_id} --implement "
            f"--hash {mandate.short_hash}`."
        )


async def get_plan(call: Call) -> PlanView:
    """Return the workspace's plan, and how much of its allowance is used."""
    return await call.ask(GetPlan(), call.workspace)


async def set_plan(call: Call, request: PlanRequest) -> PlanView:
    """Change the workspace's plan, and return the new plan."""
    await call.use_workspace()
    await call.send(SetPlan(request=request), call.workspace)
    return await get_plan(call)


async def list_templates(call: Call) -> Templates:
    """Return the workspace's saved setups for a new Relay."""
    return await call.ask(ListTemplates(), call.workspace)


async def save_template(call: Call, template: Template) -> Done:
    """Save a template, in place of any with the same name."""
    return await call.send(SaveTemplate(template=template), call.workspace)


async def list_presets(call: Call) -> Presets:
    """Return the workspace's saved descriptions of an agent."""
    return await call.ask(ListPresets(), call.workspace)


async def save_preset(call: Call, preset: Preset) -> Done:
    """Save a preset, in place of any with the same name."""
    return await call.send(SavePreset(preset=preset), call.workspace)


def _fields_for(part: type[Model], request: AutopilotRequest) -> dict[str, Any]:
    return {name: getattr(request, name) for name in part.model_fields}
