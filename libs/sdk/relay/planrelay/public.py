"""The names that `relay` exports for PlanRelay."""

from relay.planrelay.handle import RelayHandle, RelayUpdate
from relay.planrelay.owner import PlanRelay
from relay.planrelay.seat import Seat
from relay_proto.errors import AllowanceUsed, InvalidContract, NotAuthorized, PlanRequired

__all__ = [
    "AllowanceUsed",
    "InvalidContract",
    "NotAuthorized",
    "PlanRelay",
    "PlanRequired",
    "RelayHandle",
    "RelayUpdate",
    "Seat",
]
