"""A compiled flow: plain data, which is all that the services ever see of one."""

from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import Field, Tag, ValidationInfo, field_validator, model_validator

from relay_proto.agents.values import DEFAULT_CHANNEL, AgentRuntime, ChannelName, RestartPolicy
from relay_proto.events.patterns import MAX_PATHS, AwaitableType, EventPath
from relay_proto.fields import (
    LIST_OR_SOURCE,
    ArtifactName,
    Billing,
    CommandLine,
    Delay,
    Dollars,
    ExitRoutes,
    InputModel,
    JsonSchema,
    Label,
    Name,
    Names,
    Parallelism,
    PathText,
    PermissionMode,
    Pool,
    Seconds,
    Source,
    Text,
    TextOrFrom,
    Texts,
    ValueOrFrom,
    VariableName,
)
from relay_proto.model import Slug
from relay_proto.runs.step_options import AgentDefinition, Output, Questions, Until, Worktree

CONTINUE, ABORT = "continue", "abort"
DEFAULT_PARALLELISM = 4


class BaseStep(InputModel):
    depends_on: Names = ()


class FallibleStep(BaseStep):
    on_fail: Name = ABORT


class ResultStep(FallibleStep):
    output: Output = Output()


class WorkStep(ResultStep):
    """A step that a spawner runs."""

    env: dict[VariableName, TextOrFrom] = {}
    cwd: PathText | None = None
    pool: Pool | None = None
    max_retries: Annotated[int, Field(ge=0)] | None = None
    timeout: Seconds | None = None
    worktree: Worktree | None = None

    @field_validator("cwd")
    @classmethod
    def _below_or_absolute(cls, cwd: str | None) -> str | None:
        if cwd and not cwd.startswith("/") and ".." in PurePosixPath(cwd).parts:
            raise ValueError("Use a folder below the run's directory, or an absolute path.")
        return cwd

    @property
    def retries(self) -> int:
        return self.max_retries or 0


class PromptStep(WorkStep):
    kind: Literal["prompt"] = "prompt"
    prompt_file: PathText | None = None
    prompt: Text | None = Field(default=None, validate_default=True)
    """The template. When a run starts, the text of `prompt_file` takes its place here."""
    context_from: Texts = ()
    provider: Slug | None = None
    model: Text | None = None
    tools: Texts = ()
    permission_mode: PermissionMode = "read-only"
    system_prompt: Text | None = None
    allow_denials: bool = False
    agents: Annotated[Annotated[tuple[AgentDefinition, ...], Tag("")] | Source, LIST_OR_SOURCE] = ()
    session: Name | None = None
    max_budget_usd: Dollars | None = None
    idle_timeout: Seconds = 900

    @field_validator("prompt")
    @classmethod
    def _has_one_source(cls, prompt: str | None, info: ValidationInfo) -> str | None:
        if "prompt_file" in info.data and (prompt is None) == (info.data["prompt_file"] is None):
            raise ValueError("Give exactly one of 'prompt' and 'prompt_file'.")
        return prompt

    @property
    def retries(self) -> int:
        if self.max_retries is None:
            return int(self.output.json_schema is not None)
        return self.max_retries


class AgentStep(WorkStep):
    kind: Literal["agent"] = "agent"
    cli: PathText = Field(min_length=1, max_length=4096)
    task: Text | None = None
    """A template, as for a prompt."""
    context_from: Texts = ()
    name: Name | None = None
    runtime: AgentRuntime | None = None
    model: Label | None = None
    args: Texts = ()
    channels: tuple[ChannelName, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)
    skip_relay_prompt: bool = False
    billing: Billing | None = None
    """By default the run's, which it cannot widen."""
    permission_mode: PermissionMode | None = None
    trust_cwd: bool = False
    restart: RestartPolicy | None = None


class CommandStep(WorkStep):
    run: CommandLine
    on_exit: ExitRoutes = {}

    @field_validator("run")
    @classmethod
    def _names_a_program(cls, run: tuple[str, ...]) -> tuple[str, ...]:
        if not run or not run[0]:
            raise ValueError("Name the program to run.")
        return run

    def after_exit(self, code: int) -> str | None:
        """A step, `CONTINUE` or `ABORT`; or None when the exit code is a failure."""
        mapped = self.on_exit.get(str(code)) or self.on_exit.get("default")
        return mapped or (CONTINUE if code == 0 else None)


class ScriptStep(CommandStep):
    kind: Literal["script"] = "script"


class BranchStep(CommandStep):
    kind: Literal["branch"] = "branch"
    on_exit: ExitRoutes = Field(min_length=1)

    @field_validator("output")
    @classmethod
    def _has_no_output(cls, output: Output) -> Output:
        if output.handoff or output.artifact:
            raise ValueError("A branch has no output. Use a script step with 'on_exit'.")
        return output


class ParallelStep(FallibleStep):
    kind: Literal["parallel"] = "parallel"
    branches: Names = Field(min_length=1)
    on_all_complete: Name | None = None

    @field_validator("on_all_complete")
    @classmethod
    def _does_not_abort(cls, target: str | None) -> str | None:
        if target == ABORT:
            raise ValueError("Name a step. To end the run here, name a terminal step.")
        return target


class TerminalStep(BaseStep):
    kind: Literal["terminal"] = "terminal"
    message: Annotated[Text, Field(max_length=4000)] | None = None
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0


class LoopStep(FallibleStep):
    kind: Literal["loop"] = "loop"
    body: dict[Name, "Step"] = Field(min_length=1)
    until: Until
    max_iterations: Annotated[int, Field(ge=1, le=10_000)]


class MapStep(ResultStep):
    kind: Literal["map"] = "map"
    over: Source
    body: dict[Name, "Step"] = Field(min_length=1)
    concurrency: Parallelism | None = None
    worktree: Worktree | None = None


class AskStep(ResultStep):
    kind: Literal["ask"] = "ask"
    questions: Annotated[Annotated[Questions, Tag("")] | Source, LIST_OR_SOURCE]
    message: Text | None = None
    """A template, as for a prompt, that is shown above the questions."""
    context_from: Texts = ()
    timeout: Seconds | None = None


class WaitStep(ResultStep):
    kind: Literal["wait"] = "wait"
    seconds: Delay | None = None
    event: AwaitableType | None = None
    match: dict[EventPath, ValueOrFrom] = Field(default={}, max_length=MAX_PATHS)
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _waits_for_one_thing(self) -> Self:
        if (self.seconds is None) == (self.event is None):
            raise ValueError("Give exactly one of 'seconds' and 'event'.")
        if self.match and not self.event:
            raise ValueError("'match' goes with 'event'.")
        return self


PaidStep = PromptStep | AgentStep
"""One that may cost money."""
BodyStep = LoopStep | MapStep
Step = Annotated[
    PromptStep
    | AgentStep
    | ScriptStep
    | BranchStep
    | ParallelStep
    | TerminalStep
    | BodyStep
    | AskStep
    | WaitStep,
    Field(discriminator="kind"),
]


class FlowCode(InputModel):
    """What of a flow is still Python after it is compiled, and where a spawner imports it from."""

    file: ArtifactName | None = None
    """In the flow's bundle. With none, only the process that defined the flow has the code."""
    interpreter: PathText | None = None
    """The caller's Python, on a local stack. By default the spawner's."""
    input: Literal["plain", "validated"] | None = None
    """The input's type is needed for each value, or if plain only to convert or refuse one."""
    outputs: Texts = ()
    """The paths of the steps whose output types have validators."""
    digests: dict[Text, Text] = {}
    """By the same paths, a digest of those validators, which tells a fork if they were edited."""


class FlowSpec(InputModel):
    name: Label
    version: Label
    description: Text = ""
    input: JsonSchema | None = None
    steps: dict[Name, Step] = Field(min_length=1)
    parallelism: Parallelism = DEFAULT_PARALLELISM
    max_budget_usd: Dollars | None = None
    code: FlowCode | None = None
