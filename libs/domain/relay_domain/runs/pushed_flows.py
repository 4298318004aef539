"""TODO: what this module holds."""

from relay_domain.registers import RegisterDecider
from relay_proto.runs.events import FlowRemoved
from relay_proto.runs.values import FLOW


class PushedFlowDecider(RegisterDecider):
    category, removal = FLOW, FlowRemoved
