"""What a provider is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from relay_harness.providers.pricing import Price
from relay_host.processes.launcher import Launcher
from relay_proto.errors import NoProvider
from relay_proto.fields import Billing, JsonSchema, PermissionMode
from relay_proto.model import Model
from relay_proto.runs.flow import PromptStep
from relay_proto.spend import Spend, Usage

Capability = Literal["agents", "session", "system_prompt", "tools", "edit", "full"]
"""A field of a prompt step, or a `permission_mode`, that not every provider can honour."""
ALL_CAPABILITIES: frozenset[Capability] = frozenset(get_args(Capability))


class Subagent(Model):
    """With all that it inherits filled in. With `tools` None, it has those of its parent."""

    name: str
    description: str | None = None
    system_prompt: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()


class InvocationRequest(Model):
    prompt: str
    """Rendered, with its context block and the faults of a refused reply."""
    system_prompt: str | None = None
    model: str | None = None
    tools: tuple[str, ...] = ()
    permission_mode: PermissionMode = "read-only"
    allow_denials: bool = False
    agents: tuple[Subagent, ...] = ()
    json_schema: JsonSchema | None = None
    """Set when the reply must be JSON; empty if any will do. The provider tells the model."""
    max_budget_usd: float | None = None
    prices: dict[str, Price] = {}
    """The user's own, for a provider that estimates its cost as it goes."""
    allow_overage: bool = False
    """The vendor may charge by the token once a subscription's limit is reached."""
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

    A provider keeps it up to date as it goes, so that a budget can stop the attempt in time, and
    so that an attempt which fails, times out or is lost is still costed. If it stays empty, the
    response's own usage and cost are recorded.
    """

    spend: Sequence[Spend] = ()
    """Assign it anew at each change. A spend whose cost is None is priced from its tokens."""
    session_id: str | None = None
    invoked: bool = False
    """Relay sets it. From then on, an attempt that is cut off may have spent something."""
    replied: bool = False
    """The model seems to have given its last reply. A spent budget lets that reply come in."""
    cost_follows: bool = True
    """The provider will name the cost in the end, so an unlisted model is no reason to stop."""
    on_change: Callable[[], object] | None = field(default=None, repr=False, compare=False)
    """Relay sets it."""

    def __setattr__(self, name: str, value: object) -> None:
        changed = getattr(self, name) != value
        super().__setattr__(name, value)
        if changed and self.on_change:
            self.on_change()


@dataclass(frozen=True)
class InvocationContext:
    run_id: str
    step_id: str
    """In a body, it is like `waves[3].review`."""
    attempt: int
    call: int
    """Numbers the calls of all the steps of this name, from 0: retries, iterations and items."""
    cwd: Path
    flow_dir: Path
    env: Mapping[str, str]
    """The whole environment for a vendor's CLI, with the billing rules applied."""
    billing: Billing
    launcher: Launcher
    meter: Meter
    log: Callable[[bytes], None]
    """Adds to what `relay logs` shows. The reply is added for the provider."""


@dataclass(frozen=True)
class Host:
    """Where a step is going to run, as its provider will find it."""

    cwd: Path
    env: Mapping[str, str]
    billing: Billing
    model: str | None = None


class Provider(ABC):
    name: str
    capabilities: frozenset[Capability] = frozenset()
    own_variables: tuple[str, ...] = ()
    """Glob patterns for the vendor's login and config variables, which it always gets."""
    metered_variables: tuple[str, ...] = ()
    """Glob patterns for what switches it to metered billing, which it gets only under `api`."""

    def cloud_variables(self, env: Mapping[str, str]) -> tuple[str, ...]:
        """Glob patterns for the credentials of the cloud that serves the model, such as Bedrock.

        They pass under `api` billing only. Without them, the cloud's default account would pay.
        """
        return ()

    def check(self, flow_dir: Path, steps: Sequence[str]) -> list[str]:
        """Warnings about the steps that it would answer, by their own names, before the run starts.

        Raise a `RelayError` if the run is sure to fail.
        """
        return []

    def probe(self, host: Host) -> None:  # noqa: B027
        """Raise `NoProvider` if its program is missing, or `NotLoggedIn`. It must cost nothing.

        It is asked in a thread before the run starts, unless the stack is remote.
        """

    def lacks(self, step: PromptStep) -> list[str]:
        """What the step asks for, as it is written there, that this provider cannot do."""
        fields: tuple[Capability, ...] = ("agents", "session", "system_prompt", "tools")
        used = [name for name in fields if getattr(step, name)]
        lacking = [str(name) for name in used if name not in self.capabilities]
        if step.permission_mode not in ("read-only", *self.capabilities):
            lacking.append(f"permission_mode={step.permission_mode!r}")
        return lacking

    def require_capabilities(self, id: str, step: PromptStep) -> None:
        if lacking := self.lacks(step):
            raise NoProvider(
                f"The step {id!r} sets {' and '.join(lacking)}, which the provider {self.name!r} "
                "does not support. Leave that out, or give the step another provider."
            )

    @abstractmethod
    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        """Answer one prompt, or raise `StepFailureError`. A timeout or cancel cancels the task."""
