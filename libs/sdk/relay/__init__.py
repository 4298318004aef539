"""Relay runs teams of coding agents durably."""

from relay.loading import load_flow
from relay.orchestrator import Orchestrator, RunHandle, create_orchestrator
from relay_flows import step
from relay_flows.define import Flow, define_flow
from relay_proto import __version__
from relay_proto.cloudevents import CloudEvent
from relay_proto.errors import (
    FlowDefinitionError,
    InvalidInput,
    InvalidRequest,
    InvalidSettings,
    LimitExceeded,
    NoProvider,
    NotFound,
    RelayError,
    Unauthenticated,
    Unavailable,
)
from relay_proto.runs.views import RunResult
from relay_proto.spend import Usage

__all__ = [
    "CloudEvent",
    "Flow",
    "FlowDefinitionError",
    "InvalidInput",
    "InvalidRequest",
    "InvalidSettings",
    "LimitExceeded",
    "NoProvider",
    "NotFound",
    "Orchestrator",
    "RelayError",
    "RunHandle",
    "RunResult",
    "Unauthenticated",
    "Unavailable",
    "Usage",
    "__version__",
    "create_orchestrator",
    "define_flow",
    "load_flow",
    "step",
]
