"""What a seat, or the owner, sends to the planrelay service."""

from typing import Any

from relay_domain.planrelay.build_flow import BuildOrigin
from relay_gateway.calls import Call
from relay_gateway.contents import json_content
from relay_gateway.planrelay.queries import Place
from relay_harness.providers.registry import vendor_faults
from relay_proto.agents.values import AgentEnvironment
from relay_proto.errors import InvalidContract, InvalidRequest, LimitExceeded, NotAuthorized
from relay_proto.limits import limits
from relay_proto.planrelay.commands import RelayCommand, StartAutopilot
from relay_proto.planrelay.requests import AutopilotRequest
from relay_proto.planrelay.values import BUILDERS, AutopilotOptions, relay_stream
from relay_proto.runs.events import RunStarted
from relay_proto.streams import AnswerT, Stream


async def act(
    call: Call, place: Place, kind: type[RelayCommand[AnswerT]], **fields: Any
) -> AnswerT:
    command = kind(relay_id=place.stream.id, by=place.by, **fields)
    return await call.send(command, place.stream.workspace)


def as_draft(contract: dict[str, Any]) -> str:
    data = json_content(contract, "contract", InvalidContract).data
    if len(data) > limits().contract_bytes:
        raise LimitExceeded(
            f"The contract takes {len(data):,} bytes, over {limits().describe('contract_bytes')}. "
            "Shorten its examples."
        )
    return data.decode()


async def start_autopilot(call: Call, place: Place, request: AutopilotRequest) -> None:
    pilots = {seat: pilot for seat in BUILDERS if (pilot := getattr(request, seat))}
    faults = [
        fault for seat, pilot in pilots.items() for fault in vendor_faults(pilot.cli, f"{seat}.cli")
    ]
    if faults:
        raise InvalidRequest("The request has faults:", faults)
    options, around = (
        kind(**{name: getattr(request, name) for name in kind.model_fields})
        for kind in (AutopilotOptions, AgentEnvironment)
    )
    command = StartAutopilot(
        relay_id=place.stream.id,
        pilots=pilots,
        agent_ids={seat: call.derived_id(f"pilot {seat}") for seat in BUILDERS},
        options=options,
    )
    await call.send(command, place.stream.workspace, around.encode())


async def require_mandate(call: Call, run: Stream) -> None:
    """Refuse, before any cost, to resume or fork a build that would only be cancelled again."""
    [first] = await call.platform.log.read_stream(run.key, 0, 1)
    started = first.event()
    if not (isinstance(started, RunStarted) and (mandate := BuildOrigin.of(started))):
        return
    relay = relay_stream(run.workspace, mandate.relay_id)
    if reason := await call.gateway.runtime.read(relay, mandate.why_withdrawn):
        raise NotAuthorized(
            f"{reason} This run goes on only once its contract is agreed and authorized: "
            f"`relay planrelay authorize {mandate.relay_id} --implement "
            f"--hash {mandate.short_hash}`."
        )
