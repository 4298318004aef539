"""Relay runs teams of coding agents durably."""

from importlib import import_module
from typing import TYPE_CHECKING

from relay.loading import load_flow
from relay.orchestrator import Orchestrator, RunHandle, create_orchestrator
from relay_flows import step
from relay_flows.define import Flow, define_flow
from relay_harness.providers.base import (
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_harness.providers.registry import ProviderRegistry
from relay_proto import __version__
from relay_proto.cloudevents import CloudEvent
from relay_proto.errors import (
    AgentEnded,
    FlowDefinitionError,
    Forbidden,
    InvalidAnswer,
    InvalidInput,
    InvalidRequest,
    InvalidResult,
    InvalidSettings,
    LimitExceeded,
    NameTaken,
    NoProvider,
    NotAsking,
    NotFound,
    NotLoggedIn,
    RelayError,
    Unauthenticated,
    Unavailable,
    UnknownCli,
    UnknownRecipient,
)
from relay_proto.failures import AgentsResolutionError, FailureCode, StepFailureError
from relay_proto.flow import AgentDefinition
from relay_proto.runs.views import RunResult
from relay_proto.spend import Usage

if TYPE_CHECKING:
    from relay.agents.agent_relay import AgentRelay
    from relay.agents.handle import Agent, AgentResult
    from relay.agents.listeners import AgentEvent, DeliveryEvent
    from relay.agents.mail_client import DeadLetter, Message
    from relay.agents.models import Models

_LAZY = {
    "Agent": "relay.agents.handle",
    "AgentEvent": "relay.agents.listeners",
    "AgentRelay": "relay.agents.agent_relay",
    "AgentResult": "relay.agents.handle",
    "DeadLetter": "relay.agents.mail_client",
    "DeliveryEvent": "relay.agents.listeners",
    "Message": "relay.agents.mail_client",
    "Models": "relay.agents.models",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'relay' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


__all__ = [
    "Agent",
    "AgentDefinition",
    "AgentEnded",
    "AgentEvent",
    "AgentRelay",
    "AgentResult",
    "AgentsResolutionError",
    "CloudEvent",
    "DeadLetter",
    "DeliveryEvent",
    "FailureCode",
    "Flow",
    "FlowDefinitionError",
    "Forbidden",
    "InvalidAnswer",
    "InvalidInput",
    "InvalidRequest",
    "InvalidResult",
    "InvalidSettings",
    "InvocationContext",
    "InvocationRequest",
    "InvocationResponse",
    "LimitExceeded",
    "Message",
    "Models",
    "NameTaken",
    "NoProvider",
    "NotAsking",
    "NotFound",
    "NotLoggedIn",
    "Orchestrator",
    "Provider",
    "ProviderRegistry",
    "RelayError",
    "RunHandle",
    "RunResult",
    "StepFailureError",
    "Unauthenticated",
    "Unavailable",
    "UnknownCli",
    "UnknownRecipient",
    "Usage",
    "__version__",
    "create_orchestrator",
    "define_flow",
    "load_flow",
    "step",
]
