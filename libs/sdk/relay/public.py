"""The names that `relay` exports for flows, runs and providers, and the errors that it raises."""

from relay.runs.loader import load_flow
from relay.runs.orchestrator import Orchestrator, RunHandle, create_orchestrator
from relay_flows import step
from relay_flows.definition import Flow, define_flow
from relay_harness.providers.base import (
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_harness.providers.registry import ProviderRegistry
from relay_proto import __version__
from relay_proto.errors import (
    AgentEnded,
    FlowDefinitionError,
    Forbidden,
    InvalidAnswer,
    InvalidEvent,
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
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.runs.failures import AgentsResolutionError, FailureCode, StepFailureError
from relay_proto.runs.step_options import AgentDefinition
from relay_proto.runs.views import RunResult
from relay_proto.spend import Usage

__all__ = [
    "AgentDefinition",
    "AgentEnded",
    "AgentsResolutionError",
    "CloudEvent",
    "FailureCode",
    "Flow",
    "FlowDefinitionError",
    "Forbidden",
    "InvalidAnswer",
    "InvalidEvent",
    "InvalidInput",
    "InvalidRequest",
    "InvalidResult",
    "InvalidSettings",
    "InvocationContext",
    "InvocationRequest",
    "InvocationResponse",
    "LimitExceeded",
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
