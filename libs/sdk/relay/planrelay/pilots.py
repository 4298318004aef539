"""From what a caller writes for `agent_a` and `agent_b` to a CLI and a folder."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from relay.runs.loader import absolute
from relay.runs.preparation import existing_folder
from relay_proto.errors import InvalidRequest, faults_of
from relay_proto.planrelay.autopilot import Pilot
from relay_proto.planrelay.values import BUILDERS, BuilderSeat

GivenPilot = str | Mapping[str, Any] | None
"""`CLI:FOLDER`, `CLI/MODEL:FOLDER`, or `cli`, `cwd` and `model`."""


def pilots_of(agent_a: GivenPilot, agent_b: GivenPilot, remote: bool) -> dict[BuilderSeat, Pilot]:
    """A `remote` spawner's folders cannot be checked from here."""
    pilots = {}
    for seat, one in zip(BUILDERS, (agent_a, agent_b), strict=True):
        if one is not None:
            pilot = _parsed(seat, one)
            cwd = absolute(pilot.cwd) if remote else existing_folder(pilot.cwd, seat)
            pilots[seat] = pilot.model_copy(update={"cwd": str(cwd)})
    return pilots


def _parsed(seat: BuilderSeat, one: str | Mapping[str, Any]) -> Pilot:
    if isinstance(one, str):
        program, _, folder = one.partition(":")
        cli, _, model = program.partition("/")
        one = {"cli": cli, "cwd": folder, "model": model or None}
    try:
        return Pilot.model_validate(one)
    except ValidationError as error:
        advice = "Give an agent as CLI:FOLDER, such as claude:../shop-api. This one has faults:"
        raise InvalidRequest(advice, faults_of(error, seat)) from None
