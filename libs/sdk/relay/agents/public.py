"""The names that `relay` exports for agents and messages."""

from relay.agents.agent_relay import AgentRelay
from relay.agents.handle import Agent, AgentResult
from relay.agents.listeners import AgentEvent, DeliveryEvent
from relay.agents.options import Models
from relay.messages.client import DeadLetter, Message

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
