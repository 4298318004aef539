"""The decider of pushed flows, which are stored under a name for triggers and callers to run."""

from relay_domain.registers import RegisterDecider
from relay_proto.runs.events import FlowRemoved
from relay_proto.runs.values import FLOW


class PushedFlowDecider(RegisterDecider):
    """Stores or removes one pushed flow. The orchestrator runs it."""

    category = FLOW
    removal = FlowRemoved
