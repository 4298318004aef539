"""The names that `relay` offers for agents."""

from relay.agents.agent_relay import AgentRelay
from relay.agents.handle import Agent, AgentResult
from relay.agents.listeners import AgentEvent, DeliveryEvent
from relay.agents.mail_client import DeadLetter, Message
from relay.agents.models import Models

__all__ = [
    "Agent",
    "AgentEvent",
    "AgentRelay",
    "AgentResult",
    "DeadLetter",
    "DeliveryEvent",
    "Message",
    "Models",
]
