"""What a seat, or the owner, sends to the planrelay service."""

from typing import Any

from relay_gateway.calls import Call
from relay_gateway.contents import json_content
from relay_gateway.planrelay.queries import Place
from relay_proto.agents.spec import Surroundings
from relay_proto.errors import InvalidContract, LimitExceeded
from relay_proto.limits import limits
from relay_proto.planrelay.autopilot import AutopilotOptions, AutopilotRequest, StartAutopilot
from relay_proto.planrelay.commands import RelayCommand
from relay_proto.planrelay.values import BUILDERS
from relay_proto.streams import AnswerT


async def act(
    call: Call, place: Place, kind: type[RelayCommand[AnswerT]], **fields: Any
) -> AnswerT:
    command = kind(relay_id=place.stream.id, by=place.by, **fields)
    return await call.send(command, place.stream.workspace)


def as_draft(contract: dict[str, Any]) -> str:
    data = json_content(contract, "contract", InvalidContract).data
    if len(data) > limits().contract_bytes:
        raise LimitExceeded(
            f"The contract takes {len(data):,} bytes, over {limits().cite('contract_bytes')}. "
            "Shorten its examples."
        )
    return data.decode()


async def start_autopilot(call: Call, place: Place, request: AutopilotRequest) -> None:
    options, around = (
        kind(**{name: getattr(request, name) for name in kind.model_fields})
        for kind in (AutopilotOptions, Surroundings)
    )
    command = StartAutopilot(
        relay_id=place.stream.id,
        pilots={seat: pilot for seat in BUILDERS if (pilot := getattr(request, seat))},
        agent_ids={seat: call.derived_id(f"pilot {seat}") for seat in BUILDERS},
        options=options,
    )
    await call.send(command, place.stream.workspace, around.encode())
