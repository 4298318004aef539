"""The interface of a provider: what it is given for a prompt step, and what it returns.

`relay_harness.steps.prompt` calls a provider once for each attempt. Users subclass `Provider`.
"""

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
    """A subagent that a step's model may call, with its inherited fields filled in."""

    name: str
    description: str | None = None
    system_prompt: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    """The tools that it may use. None gives it the tools of the step."""
    disallowed_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()


class InvocationRequest(Model):
    """One prompt for a provider to answer, with the options of its step."""

    prompt: str
    """The rendered prompt, with its context block and the faults of a refused reply."""
    system_prompt: str | None = None
    """Instructions to add to the system prompt."""
    model: str | None = None
    """The model to use, or None for the provider's default."""
    tools: tuple[str, ...] = ()
    """Tools to allow, beyond those that `permission_mode` allows."""
    permission_mode: PermissionMode = "read-only"
    allow_denials: bool = False
    """Whether the step may succeed although a tool call was denied."""
    agents: tuple[Subagent, ...] = ()
    json_schema: JsonSchema | None = None
    """The schema of a reply that must be JSON, which the provider tells the model.

    An empty schema admits any JSON. None means that the reply is plain text.
    """
    max_budget_usd: float | None = None
    """How much this attempt may spend."""
    prices: dict[str, Price] = {}
    """The user's own prices by model, for a provider that estimates its cost as it goes."""
    allow_overage: bool = False
    """Whether the vendor may charge by the token once a subscription's limit is reached."""
    resume_session: str | None = None
    """The conversation to continue: the `Meter.session_id` of an earlier attempt."""
    idle_timeout: float = 900
    """How many seconds a CLI may print nothing before the attempt fails."""


class InvocationResponse(Model):
    """A provider's reply. Only `text` is required, and the rest is recorded if it is given."""

    text: str
    usage: Usage | None = None
    cost_usd: float | None = None
    """The exact cost. If it is None, Relay estimates the cost from `usage` and `model`."""
    duration: float | None = None
    num_turns: int | None = None
    """How many times the model was called."""
    model: str | None = None
    stop_reason: str | None = None
    """Why the model stopped, in the vendor's words. It shows whether a reply was cut off."""


@dataclass
class Meter:
    """What an attempt has spent so far.

    A provider keeps it up to date as it goes, so that a budget can stop the attempt in time, and
    so that an attempt which fails, times out or is lost is still costed. If it stays empty, the
    response's own usage and cost are recorded.
    """

    spend: Sequence[Spend] = ()
    """The spend so far. Assign a new sequence at each change, so that Relay notices it.

    A spend whose cost is None is priced from its tokens.
    """
    session_id: str | None = None
    """The vendor's id of the conversation, which a later attempt may resume."""
    invoked: bool = False
    """Set by Relay as it calls the provider. An attempt cut off after that may have a cost."""
    replied: bool = False
    """The model seems to have given its last reply. A spent budget lets that reply come in."""
    cost_follows: bool = True
    """The provider will name the cost in the end, so an unlisted model is no reason to stop."""
    on_change: Callable[[], object] | None = field(default=None, repr=False, compare=False)
    """Set by Relay, and called whenever a field changes."""

    def __setattr__(self, name: str, value: object) -> None:
        changed = getattr(self, name) != value
        super().__setattr__(name, value)
        if changed and self.on_change:
            self.on_change()


@dataclass(frozen=True)
class InvocationContext:
    """Where an attempt runs, and the services that Relay offers its provider."""

    run_id: str
    step_id: str
    """The step's id. Inside a loop or a map, it looks like `waves[3].review`."""
    attempt: int
    call: int
    """Counts the calls of all steps of this name, from 0: retries, iterations and items."""
    cwd: Path
    """The step's working directory."""
    flow_dir: Path
    """A copy of the flow's folder."""
    env: Mapping[str, str]
    """The whole environment for a vendor's CLI, with the billing rules applied."""
    billing: Billing
    launcher: Launcher
    """Starts processes, and ends their whole tree with the attempt."""
    meter: Meter
    log: Callable[[bytes], None]
    """Adds output to what `relay logs` shows. Relay adds the reply itself."""


@dataclass(frozen=True)
class Host:
    """The place where a step or an agent is going to run, for a provider to check in advance."""

    cwd: Path
    env: Mapping[str, str]
    billing: Billing
    model: str | None = None


class Provider(ABC):
    """Answers prompt steps. Subclass it, set `name`, and implement `invoke`.

    Relay renders the prompt, checks the reply against its schema, retries, and records the cost.
    """

    name: str
    """What a step's `provider` and `--provider` call it."""
    capabilities: frozenset[Capability] = frozenset()
    """The optional features that it honours. A flow that needs another is refused."""
    own_variables: tuple[str, ...] = ()
    """Glob patterns for the vendor's login and config variables, which are always passed."""
    metered_variables: tuple[str, ...] = ()
    """Glob patterns for the variables that pay by the token, passed only under `api` billing."""

    def cloud_variables(self, env: Mapping[str, str]) -> tuple[str, ...]:
        """Return glob patterns for the credentials of the model's cloud, such as Bedrock.

        They pass under `api` billing only. Without them, the cloud's default account would pay.
        """
        return ()

    def check(self, flow_dir: Path, steps: Sequence[str]) -> list[str]:
        """Return warnings about the named steps, which it would answer, before a run starts.

        Raise a `RelayError` if the run is sure to fail.
        """
        return []

    def probe(self, host: Host) -> None:  # noqa: B027
        """Raise `NoProvider` if the program is missing, or `NotLoggedIn`. Spend nothing.

        Relay calls this in a thread before a run starts, unless the stack is remote.
        """

    def lacks(self, step: PromptStep) -> list[str]:
        """Return the step's options that this provider cannot honour, as a flow spells them."""
        fields: tuple[Capability, ...] = ("agents", "session", "system_prompt", "tools")
        used = [name for name in fields if getattr(step, name)]
        lacking = [str(name) for name in used if name not in self.capabilities]
        if step.permission_mode not in ("read-only", *self.capabilities):
            lacking.append(f"permission_mode={step.permission_mode!r}")
        return lacking

    def require_capabilities(self, id: str, step: PromptStep) -> None:
        """Raise `NoProvider` if the step sets an option that this provider cannot honour."""
        if lacking := self.lacks(step):
            raise NoProvider(
                f"The step {id!r} sets {' and '.join(lacking)}, which the provider {self.name!r} "
                "does not support. Leave that out, or give the step another provider."
            )

    @abstractmethod
    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        """Answer one prompt, or raise `StepFailureError`.

        When the step times out or the run is cancelled, the task that runs this is cancelled.
        """
