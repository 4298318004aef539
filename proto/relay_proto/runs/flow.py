"""A compiled flow and its steps: plain data, which is all that the services ever see of a flow.

`relay_flows` builds these models from `define_flow` and `step.*`, whose options are the fields
here. Times are in seconds.
"""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Literal, Self, Union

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

CONTINUE = "continue"
ABORT = "abort"
DEFAULT_PARALLELISM = 4


class BaseStep(InputModel):
    """The options of every step."""

    depends_on: Names = ()
    """The steps that must settle before this one runs or is skipped."""


class FallibleStep(BaseStep):
    """A step that can fail."""

    on_fail: Name = ABORT
    """What follows a failure, after any retries: `abort`, `continue`, or the name of a step."""


class ResultStep(FallibleStep):
    """A step that has a result."""

    output: Output = Output()
    """The handoff or the artifact that the result becomes, and its schema."""


class WorkStep(ResultStep):
    """A step that a spawner runs."""

    if TYPE_CHECKING:  # Each kind declares the field itself, which keeps its place in the JSON.
        kind: str

    env: dict[VariableName, TextOrFrom] = {}
    """More environment variables: each is text, or `{"from": reference}`."""
    cwd: PathText | None = None
    """A folder below the run's directory, or an absolute path."""
    pool: Pool | None = None
    """The pool of spawners that may run the step. By default, the run's."""
    max_retries: Annotated[int, Field(ge=0)] | None = None
    """How often a failed attempt is repeated. By default 1 for a prompt with a schema, else 0."""
    timeout: Seconds | None = None
    """Seconds after which an attempt's processes are ended. That uses up a retry."""
    worktree: Worktree | None = None
    """Runs the step in a git worktree of its own."""

    @field_validator("cwd")
    @classmethod
    def _check_cwd(cls, cwd: str | None) -> str | None:
        if cwd and not cwd.startswith("/") and ".." in PurePosixPath(cwd).parts:
            raise ValueError("Use a folder below the run's directory, or an absolute path.")
        return cwd

    @property
    def retries(self) -> int:
        """`max_retries`, or its default for this step."""
        return self.max_retries or 0


class PromptStep(WorkStep):
    """Sends a prompt to a provider. The reply is the step's result."""

    kind: Literal["prompt"] = "prompt"
    prompt_file: PathText | None = None
    """A file in the flow's folder that holds the template. Give this or `prompt`."""
    prompt: Text | None = Field(default=None, validate_default=True)
    """A Handlebars template. When a run starts, the text of `prompt_file` takes its place here."""
    context_from: Texts = ()
    """The handoffs that the template sees, which also precede the prompt. `name?` is optional."""
    provider: Slug | None = None
    """The provider, such as `claude`. By default, the run's."""
    model: Text | None = None
    """The model, as the provider names it. By default, the provider's choice."""
    tools: Texts = ()
    """The tools that the model may use on top of `permission_mode`, as the vendor names them."""
    permission_mode: PermissionMode = "read-only"
    """What the model may do: `read-only`, `edit` or `full`."""
    system_prompt: Text | None = None
    """Instructions for the model, apart from the prompt."""
    allow_denials: bool = False
    """Lets the step succeed although the model was denied a tool."""
    agents: Annotated[Annotated[tuple[AgentDefinition, ...], Tag("")] | Source, LIST_OR_SOURCE] = ()
    """Subagents that the model may hand work to: a list, or a reference to one."""
    session: Name | None = None
    """Prompt steps with the same name here take turns in one conversation."""
    max_budget_usd: Dollars | None = None
    """The most that the step may cost, in US dollars."""
    idle_timeout: Seconds = 900
    """Seconds with no output after which an attempt is ended."""

    @field_validator("prompt")
    @classmethod
    def _check_one_prompt(cls, prompt: str | None, info: ValidationInfo) -> str | None:
        if "prompt_file" in info.data and (prompt is None) == (info.data["prompt_file"] is None):
            raise ValueError("Give exactly one of 'prompt' and 'prompt_file'.")
        return prompt

    @property
    def retries(self) -> int:
        """`max_retries`, or by default 1 if the output has a schema, and else 0."""
        if self.max_retries is None:
            return 0 if self.output.json_schema is None else 1
        return self.max_retries


class AgentStep(WorkStep):
    """Spawns a live agent. Its final result is the step's, and it ends with the step."""

    kind: Literal["agent"] = "agent"
    cli: PathText = Field(min_length=1, max_length=4096)
    """A vendor, a named harness, or any executable."""
    task: Text | None = None
    """The agent's first prompt: a template, as for a prompt step."""
    context_from: Texts = ()
    """The handoffs that `task` sees. `name?` is optional."""
    name: Name | None = None
    """The agent's name, to which messages are sent."""
    runtime: AgentRuntime | None = None
    """`pty` or `headless`. By default the harness's, or `pty`."""
    model: Label | None = None
    """The model, as the CLI names it."""
    args: Texts = ()
    """More arguments for the CLI."""
    channels: tuple[ChannelName, ...] = Field(default=(DEFAULT_CHANNEL,), max_length=100)
    """The channels that the agent joins."""
    skip_relay_prompt: bool = False
    """Leaves out Relay's instructions and tools."""
    billing: Billing | None = None
    """`subscription` or `api`. By default the run's, which the step cannot widen."""
    permission_mode: PermissionMode | None = None
    """`read-only`, `edit` or `full`. By default, the vendor's own settings apply."""
    trust_cwd: bool = False
    """Says yes if the CLI asks whether to trust the folder."""
    restart: RestartPolicy | None = None
    """Brings the agent back after a crash."""


class CommandStep(WorkStep):
    """A step that runs a command, with no shell."""

    run: CommandLine
    """The program and its arguments: a list, or a string that is split as a shell would."""
    on_exit: ExitRoutes = {}
    """A step, `continue` or `abort`, by exit code or `default`. Unmapped, only 0 succeeds."""

    @field_validator("run")
    @classmethod
    def _check_run(cls, run: tuple[str, ...]) -> tuple[str, ...]:
        if not run or not run[0]:
            raise ValueError("Name the program to run.")
        return run

    def after_exit(self, code: int) -> str | None:
        """Return a step, `CONTINUE` or `ABORT`; or None if the exit code is a failure."""
        mapped = self.on_exit.get(str(code)) or self.on_exit.get("default")
        if mapped:
            return mapped
        return CONTINUE if code == 0 else None


class ScriptStep(CommandStep):
    """Runs a command. Its stdout is the step's result."""

    kind: Literal["script"] = "script"


class BranchStep(CommandStep):
    """Runs a command, and chooses the next step by its exit code. It has no output."""

    kind: Literal["branch"] = "branch"
    on_exit: ExitRoutes = Field(min_length=1)
    """A step, `continue` or `abort`, by exit code or `default`."""

    @field_validator("output")
    @classmethod
    def _refuse_output(cls, output: Output) -> Output:
        if output.handoff or output.artifact:
            raise ValueError("A branch has no output. Use a script step with 'on_exit'.")
        return output


class ParallelStep(FallibleStep):
    """Starts steps side by side, and succeeds when each has succeeded or been skipped."""

    kind: Literal["parallel"] = "parallel"
    branches: Names = Field(min_length=1)
    """The steps to start."""
    on_all_complete: Name | None = None
    """The step that follows when this one has succeeded."""

    @field_validator("on_all_complete")
    @classmethod
    def _refuse_abort(cls, target: str | None) -> str | None:
        if target == ABORT:
            raise ValueError("Name a step. To end the run here, name a terminal step.")
        return target


class TerminalStep(BaseStep):
    """Ends the run, once the steps under way have finished."""

    kind: Literal["terminal"] = "terminal"
    message: Annotated[Text, Field(max_length=4000)] | None = None
    """Becomes the run's `message`."""
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0
    """The run succeeds with 0, and fails with any other code."""


class LoopStep(FallibleStep):
    """Repeats a body of steps until a value is as wanted."""

    kind: Literal["loop"] = "loop"
    body: dict[Name, "Step"] = Field(min_length=1)
    """The steps of each iteration, by name."""
    until: Until
    """The condition that ends the loop. It is checked after each iteration."""
    max_iterations: Annotated[int, Field(ge=1, le=10_000)]
    """The loop fails after this many iterations. A resume gives it as many again."""


class MapStep(ResultStep):
    """Runs a body of steps for each item of a list. Its result is the list of their results."""

    kind: Literal["map"] = "map"
    over: Source
    """A reference to the list. In the body, `item` and `index` are references."""
    body: dict[Name, "Step"] = Field(min_length=1)
    """The steps for each item, by name."""
    concurrency: Parallelism | None = None
    """How many items run at once. The run's `parallelism` still limits the steps."""
    worktree: Worktree | None = None
    """Gives each item a git worktree of its own."""


class AskStep(ResultStep):
    """Puts questions to a person, and holds no process meanwhile. Its result is `{id: answer}`."""

    kind: Literal["ask"] = "ask"
    questions: Annotated[Annotated[Questions, Tag("")] | Source, LIST_OR_SOURCE]
    """A list of questions, or a reference to one."""
    message: Text | None = None
    """A template, as for a prompt, that is shown above the questions."""
    context_from: Texts = ()
    """The handoffs that `message` sees. `name?` is optional."""
    timeout: Seconds | None = None
    """Seconds after which the step fails unanswered. By default, it waits for ever."""


class WaitStep(ResultStep):
    """Lets time pass, or waits for an event, which is then its result. It holds no process."""

    kind: Literal["wait"] = "wait"
    seconds: Delay | None = None
    """How long to wait. Give this or `event`."""
    event: AwaitableType | None = None
    """The type of the event to wait for, such as `ci.passed`."""
    match: dict[EventPath, ValueOrFrom] = Field(default={}, max_length=MAX_PATHS)
    """The value, or `{"from": reference}`, that the event must have at each path, as text."""
    timeout: Seconds | None = None
    """Seconds after which the step fails if it is still waiting."""

    @model_validator(mode="after")
    def _check_seconds_or_event(self) -> Self:
        if (self.seconds is None) == (self.event is None):
            raise ValueError("Give exactly one of 'seconds' and 'event'.")
        if self.match and not self.event:
            raise ValueError("'match' goes with 'event'.")
        return self


PaidStep = PromptStep | AgentStep
"""A step that may cost money."""
BodyStep = LoopStep | MapStep
"""A step that has steps inside it."""
ControlStep = ParallelStep | TerminalStep | BodyStep | AskStep | WaitStep
"""A step that the run's own rules carry out, with no spawner."""


def _models_by_kind(base: type[WorkStep]) -> dict[str, type[WorkStep]]:
    models = {}
    for model in base.__subclasses__():
        if "kind" in model.model_fields:
            models[model.model_fields["kind"].default] = model
        models |= _models_by_kind(model)
    return models


WORK_STEPS = _models_by_kind(WorkStep)
"""The model of each kind of step that a spawner runs: each `WorkStep` above that has a `kind`."""

if TYPE_CHECKING:
    Step = WorkStep | ControlStep
else:
    # Pydantic needs each kind by itself, to pick the model by `kind`.
    Step = Annotated[Union[(*WORK_STEPS.values(), ControlStep)], Field(discriminator="kind")]


class FlowCode(InputModel):
    """The parts of a compiled flow that are still Python, and where a spawner imports them from."""

    file: ArtifactName | None = None
    """The flow's file in its bundle. With none, only the process that defined it has the code."""
    interpreter: PathText | None = None
    """The caller's Python, on a local stack. By default the spawner's."""
    input: Literal["plain", "validated"] | None = None
    """When the input's Pydantic type is needed.

    With `validated`, it is needed for every input. With `plain`, only to convert or refuse one.
    """
    outputs: Texts = ()
    """The paths of the steps whose output types have validators."""
    digests: dict[Text, Text] = {}
    """By the same paths, a digest of those validators, which tells a fork if they were edited."""


class FlowSpec(InputModel):
    """A compiled flow."""

    name: Label
    """The flow's name, which lists of runs show."""
    version: Label
    """Any label for this version of the flow."""
    description: Text = ""
    """What the flow does, for people."""
    input: JsonSchema | None = None
    """The JSON Schema of a run's input."""
    steps: dict[Name, Step] = Field(min_length=1)
    """The steps, by name."""
    parallelism: Parallelism = DEFAULT_PARALLELISM
    """How many steps of a run may run at once."""
    max_budget_usd: Dollars | None = None
    """The most that a run may cost, in US dollars."""
    code: FlowCode | None = None
    """Set if the flow's Pydantic types must be imported to check a value."""
