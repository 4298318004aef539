"""What a provider is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from relay_harness.processes.launcher import Launcher
from relay_proto.flow import Billing, JsonSchema, PermissionMode
from relay_proto.model import Model
from relay_proto.spend import Spend, Usage


class InvocationRequest(Model):
    prompt: str
    """Rendered, with its context block and the faults of a refused reply."""
    system_prompt: str | None = None
    model: str | None = None
    tools: tuple[str, ...] = ()
    permission_mode: PermissionMode = "read-only"
    allow_denials: bool = False
    json_schema: JsonSchema | None = None
    """Set when the reply must be JSON; empty if any will do. The provider tells the model."""
    max_budget_usd: float | None = None
    resume_session: str | None = None
    idle_timeout: float = 900


class InvocationResponse(Model):
    text: str
    usage: Usage | None = None
    cost_usd: float | None = None
    duration: float | None = None
    num_turns: int | None = None
    model: str | None = None
    stop_reason: str | None = None


@dataclass
class Meter:
    """What an attempt has spent so far.

    A provider keeps it up to date as it goes, so that an attempt which fails, times out or is
    lost is still costed. If it stays empty, the response's own usage and cost are recorded.
    """

    spend: Sequence[Spend] = ()
    """A spend whose cost is None is priced from its tokens, and marked as estimated."""
    session_id: str | None = None
    invoked: bool = False
    """Relay sets it. From then on, an attempt that is cut off may have spent something."""


@dataclass(frozen=True)
class InvocationContext:
    run_id: str
    step_id: str
    attempt: int
    call: int
    """How many earlier attempts of the step came to a result."""
    cwd: Path
    flow_dir: Path
    env: Mapping[str, str]
    """The whole environment for a vendor's CLI, with the billing rules applied."""
    billing: Billing
    launcher: Launcher
    meter: Meter
    log: Callable[[bytes], None]
    """Adds to what `relay logs` shows. The reply is added for the provider."""


class Provider(ABC):
    name: str
    own_variables: tuple[str, ...] = ()
    """Glob patterns for the vendor's login and config variables, which it always gets."""
    metered_variables: tuple[str, ...] = ()
    """Glob patterns for what switches it to metered billing, which it gets only under `api`."""

    def check(self, flow_dir: Path) -> None:  # noqa: B027
        """Raise a `RelayError` if a run is sure to fail. It is asked before the run starts."""

    @abstractmethod
    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        """Answer one prompt, or raise `StepFailure`. A timeout or a cancel cancels the task."""
