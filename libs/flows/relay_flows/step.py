"""The constructors of steps, which users call as `step.prompt(...)`, `step.script(...)` and so on.

Each constructor takes its options by name, and raises `FlowDefinitionError` at once with every
fault that it finds. Times are seconds, or a `timedelta`. A reference is `input`, `handoff.<name>`
or, in a map, `item` or `index`, with an optional path: `handoff.plan.tasks.0`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import PurePath
from typing import Any, Never, Required, TypedDict, Unpack

from pydantic import ValidationError

from relay_flows.schemas.value_type import ValueType
from relay_proto.agents.values import AgentRuntime
from relay_proto.errors import FlowDefinitionError
from relay_proto.faults import Fault, faults_of
from relay_proto.fields import Billing, From, PermissionMode
from relay_proto.runs import flow
from relay_proto.runs.step_options import AgentDefinition, Output, Question, Until, Worktree

__all__ = [
    "agent",
    "ask",
    "branch",
    "loop",
    "map",
    "parallel",
    "prompt",
    "script",
    "terminal",
    "wait",
]
_INNER_FIELDS = [
    field.alias or name
    for part in (Output, From, Until, Worktree, AgentDefinition, Question)
    for name, field in part.model_fields.items()
]
"""The names of nested options, from which a misspelt option gets its suggestion."""


@dataclass(frozen=True)
class StepDefinition:
    """A step as a constructor returns it. Pass it to `define_flow`, or put it in a `body`."""

    spec: flow.Step
    """The step as plain data."""
    output_type: ValueType | None = None
    """The output's type, which keeps the Python validators that plain data cannot hold."""
    body: Mapping[str, "StepDefinition"] = field(default_factory=dict)
    """The steps inside a loop or a map."""


ReferenceFields = Mapping[str, str | bool]
"""A reference to a value, as in `{"from": "handoff.plan.tasks", "required": False}`."""


class OutputFields(TypedDict, total=False):
    """The `output` option: where a step's result goes, and what it must look like."""

    handoff: str
    """The name under which later steps read the result, as JSON."""
    schema: Any
    """A Pydantic type or a JSON Schema that the result must fit."""
    artifact: str | PurePath
    """The name of a file that keeps the result with the run."""


class StepFields(TypedDict, total=False):
    """The options that every step takes."""

    depends_on: Sequence[str]


class WorktreeFields(TypedDict, total=False):
    """The `worktree` option: which git worktree a step runs in."""

    repo: str | PurePath | ReferenceFields
    """A folder in the repository, absolute or relative to the run's directory."""
    key: str | ReferenceFields
    """Steps with the same repository and key share a worktree."""


class WorkFields(StepFields, total=False):
    """The options of every step that a spawner runs."""

    env: Mapping[str, str | PurePath | ReferenceFields]
    worktree: WorktreeFields
    cwd: str | PurePath
    pool: str
    max_retries: int
    timeout: float | timedelta
    on_fail: str


class PromptFields(WorkFields, total=False):
    """The options of `step.prompt`."""

    prompt_file: str | PurePath
    prompt: str
    output: OutputFields
    context_from: Sequence[str]
    provider: str
    model: str
    tools: Sequence[str]
    permission_mode: PermissionMode
    system_prompt: str
    allow_denials: bool
    agents: Sequence[Mapping[str, Any]] | str | ReferenceFields
    session: str
    max_budget_usd: float
    idle_timeout: float | timedelta


class AgentFields(WorkFields, total=False):
    """The options of `step.agent`."""

    cli: Required[str | PurePath]
    task: str
    context_from: Sequence[str]
    output: OutputFields
    result: Mapping[str, Any]
    name: str
    runtime: AgentRuntime
    model: str
    args: Sequence[str]
    channels: Sequence[str]
    skip_relay_prompt: bool
    billing: Billing
    permission_mode: PermissionMode
    trust_cwd: bool
    restart: Mapping[str, float]


class ScriptFields(WorkFields, total=False):
    """The options of `step.script`."""

    run: Required[str | PurePath | Sequence[str | PurePath]]
    output: OutputFields
    on_exit: Mapping[int | str, str]


class BranchFields(WorkFields, total=False):
    """The options of `step.branch`."""

    run: Required[str | PurePath | Sequence[str | PurePath]]
    on_exit: Required[Mapping[int | str, str]]


class ParallelFields(StepFields, total=False):
    """The options of `step.parallel`."""

    branches: Required[Sequence[str]]
    on_all_complete: str
    on_fail: str


class TerminalFields(StepFields, total=False):
    """The options of `step.terminal`."""

    message: str
    exit_code: int


class LoopFields(StepFields, total=False):
    """The options of `step.loop`."""

    body: Required[Mapping[str, StepDefinition]]
    until: Required[Mapping[str, Any]]
    max_iterations: Required[int]
    on_fail: str


class MapFields(StepFields, total=False):
    """The options of `step.map`."""

    over: Required[str | ReferenceFields]
    body: Required[Mapping[str, StepDefinition]]
    concurrency: int
    output: OutputFields
    worktree: WorktreeFields
    on_fail: str


class AskFields(StepFields, total=False):
    """The options of `step.ask`."""

    questions: Required[Sequence[Mapping[str, Any]] | str | ReferenceFields]
    message: str
    context_from: Sequence[str]
    output: OutputFields
    timeout: float | timedelta
    on_fail: str


class WaitFields(StepFields, total=False):
    """The options of `step.wait`."""

    seconds: float | timedelta
    event: str
    match: Mapping[str, Any]
    output: OutputFields
    timeout: float | timedelta
    on_fail: str


def prompt(*unnamed: Never, **fields: Unpack[PromptFields]) -> StepDefinition:
    """Send a prompt to a provider, and keep the reply as a handoff or an artifact.

    Give exactly one of `prompt` and `prompt_file`. A reply that does not fit the output's schema
    fails the attempt, and the retry's prompt lists the faults.

    Args:
        prompt: A Handlebars template over `input`, the handoffs in `context_from` and, in a map,
            `item` and `index`. A missing value fails the step before any cost.
        prompt_file: The path of a file with the template, relative to the flow's folder.
        context_from: The handoffs that the template may use. They are also put before the text, in
            a `<context>` block. Write `"name?"` for a handoff that may be missing.
        output: Where the reply goes. `handoff` names JSON that later steps can read, and `artifact`
            names a file that is kept with the run. `schema` is a Pydantic type or a JSON Schema
            that the output must fit. With `str` as the schema, plain text will do.
        provider: The provider that runs this step, such as `"claude"`. The default is the run's
            provider.
        model: The model, by the vendor's name for it. By default the vendor's CLI chooses.
        system_prompt: Instructions that are added to the vendor's own. They are not a template.
        permission_mode: `"read-only"` (the default) allows reading. `"edit"` also allows changing
            files in the working directory. `"full"` allows everything that the CLI's own settings
            do not forbid.
        tools: The tools that are allowed on top of `permission_mode`, as the vendor spells them.
        allow_denials: Accept the reply even if a tool call was denied. By default a denied call
            fails the step with `PERMISSION_DENIED`.
        agents: Subagents that the model may hand work to: a list of definitions, or a reference to
            such a list. Each has a `name`, and may have `extends`, `description`, `model`, `tools`,
            `skills`, `skills_merge` and `system_prompt`. The provider must support subagents.
        session: A name for a conversation. Prompt steps with the same name continue one
            conversation, and so run one at a time. They need the same provider and pool.
        max_budget_usd: The most that the step may spend, over all its attempts.
        idle_timeout: The seconds that an attempt may go without output. The default is 900.
        max_retries: How many times a failed attempt is tried again. The default is 1 if the output
            has a schema, and otherwise 0. Waiting for a rate limit uses no retry.
        env: Environment variables. Each value is text, or a reference such as `{"from":
            "handoff.plan.title"}`. A value that is not a string arrives as JSON. Add `"required":
            False` to a reference whose value may be missing.
        cwd: The working directory: a folder below the run's directory, or an absolute path.
        worktree: Runs the step in a git worktree, on a branch of its own. `repo` is a folder in the
            repository. Steps with the same `repo` and `key` share a worktree. Both are optional,
            and each is text or a reference.
        pool: The pool of spawners that may run the step. The default is the run's pool.
        timeout: The seconds that one attempt may take. Then all its processes are ended, and the
            attempt counts as failed. By default there is no limit.
        on_fail: What follows the last failed attempt: `"abort"` (the default) fails the run,
            `"continue"` lets the dependent steps run, and a step's name runs that step.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.PromptStep, unnamed, dict(fields))


def agent(*unnamed: Never, **fields: Unpack[AgentFields]) -> StepDefinition:
    """Spawn a live agent, and keep its final result as a handoff or an artifact.

    The agent is released when the step ends. The step fails if the agent ends with no result. While
    the agent is idle or at a dialog, the step waits, so give it a `timeout`. A flow with this step
    needs the services.

    Args:
        cli: The program: `"claude"`, `"codex"`, `"gemini"`, `"opencode"`, a harness that the
            spawner's settings.json names, or any executable. Required.
        task: The agent's first prompt. It is a template, as in `step.prompt`.
        context_from: The handoffs that the template may use. They are also put before the text, in
            a `<context>` block. Write `"name?"` for a handoff that may be missing.
        output: Where the result goes. `handoff` names JSON that later steps can read, and
            `artifact` names a file that is kept with the run. `schema` is a Pydantic type or a JSON
            Schema that the output must fit. A result that does not fit goes back to the agent.
        result: `{"schema": ...}`, which is how `spawn_agent` spells the schema of `output`. Give
            `output` too.
        name: The agent's name, by which others send messages to it. By default Relay chooses a name
            that is free.
        runtime: `"pty"` runs the CLI in a terminal, and `"headless"` drives it through its
            protocol.
        model: The model, by the vendor's name for it.
        args: More arguments for the CLI.
        channels: The channels that the agent joins. The default is `["general"]`.
        skip_relay_prompt: Leave out Relay's instructions and tools.
        billing: `"subscription"` or `"api"`. The default is the run's billing. A run on
            `"subscription"` cannot have a step on `"api"`.
        permission_mode: `"read-only"`, `"edit"` or `"full"`, as in `step.prompt`. With no mode, the
            vendor's own settings apply.
        trust_cwd: Say yes if the CLI asks whether to trust the working directory.
        restart: Restarts the agent after a crash, as in `{"max": 3, "backoff": 2}`. `backoff` is
            the first wait in seconds. Each later wait is twice the last, up to 5 minutes.
        env: Environment variables. Each value is text, or a reference such as `{"from":
            "handoff.plan.title"}`. A value that is not a string arrives as JSON. Add `"required":
            False` to a reference whose value may be missing.
        cwd: The working directory: a folder below the run's directory, or an absolute path.
        worktree: Runs the step in a git worktree, on a branch of its own. `repo` is a folder in the
            repository. Steps with the same `repo` and `key` share a worktree. Both are optional,
            and each is text or a reference.
        pool: The pool of spawners that may run the step. The default is the run's pool.
        timeout: The seconds that one attempt may take. Then all its processes are ended, and the
            attempt counts as failed. By default there is no limit.
        max_retries: How many times a failed attempt is tried again. The default is 0. The wait
            starts near 1 s, and doubles up to a minute.
        on_fail: What follows the last failed attempt: `"abort"` (the default) fails the run,
            `"continue"` lets the dependent steps run, and a step's name runs that step.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    given: dict[str, Any] = dict(fields)
    match given:
        case {"result": {"schema": schema, **rest}, "output": {**output}} if not rest:
            del given["result"]  # This is how `spawn_agent` spells the schema.
            given["output"] = {"schema": schema, **output}
        case {"result": _}:
            advice = "Give only a 'schema' here, and name the handoff in 'output'."
            raise FlowDefinitionError(
                "step.agent has faults:", [Fault(path="result", message=advice)]
            )
    return _define(flow.AgentStep, unnamed, given)


def script(*unnamed: Never, **fields: Unpack[ScriptFields]) -> StepDefinition:
    """Run a command, and keep its stdout as a handoff or an artifact.

    Args:
        run: The command: a list of words, or a string that is split as a shell would split it. No
            shell runs, so write `["sh", "-c", "..."]` to get one. Required.
        output: Where stdout goes. `handoff` names JSON that later steps can read, and `artifact`
            names a file that is kept with the run. `schema` is a Pydantic type or a JSON Schema
            that the output must fit. For a handoff, stdout must be JSON and nothing else, unless
            the schema is `str`.
        on_exit: Maps an exit code, or `"default"`, to a step's name, `"continue"` or `"abort"`.
            `"default"` also catches 0. Unmapped, 0 continues and any other code fails. A route for
            a code other than 0 counts as a handled failure, so the steps that depend on this step
            are skipped unless they also follow the handler. `"abort"` skips the retries and every
            `on_fail`.
        env: Environment variables. Each value is text, or a reference such as `{"from":
            "handoff.plan.title"}`. A value that is not a string arrives as JSON. Add `"required":
            False` to a reference whose value may be missing.
        cwd: The working directory: a folder below the run's directory, or an absolute path.
        worktree: Runs the step in a git worktree, on a branch of its own. `repo` is a folder in the
            repository. Steps with the same `repo` and `key` share a worktree. Both are optional,
            and each is text or a reference.
        pool: The pool of spawners that may run the step. The default is the run's pool.
        timeout: The seconds that one attempt may take. Then all its processes are ended, and the
            attempt counts as failed. By default there is no limit.
        max_retries: How many times a failed attempt is tried again. The default is 0. The wait
            starts near 1 s, and doubles up to a minute.
        on_fail: What follows the last failed attempt: `"abort"` (the default) fails the run,
            `"continue"` lets the dependent steps run, and a step's name runs that step.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.ScriptStep, unnamed, dict(fields))


def branch(*unnamed: Never, **fields: Unpack[BranchFields]) -> StepDefinition:
    """Run a command, and choose the next step by its exit code.

    A branch has no output. It only chooses, so unlike a script's routes, its routes are not
    failures.

    Args:
        run: The command: a list of words, or a string that is split as a shell would split it. No
            shell runs, so write `["sh", "-c", "..."]` to get one. Required.
        on_exit: Maps an exit code, or `"default"`, to a step's name, `"continue"` or `"abort"`, as
            in `{0: "ship", 1: "fix"}`. The steps that are not chosen are skipped. Unmapped, 0
            continues and any other code fails. Required.
        env: Environment variables. Each value is text, or a reference such as `{"from":
            "handoff.plan.title"}`. A value that is not a string arrives as JSON. Add `"required":
            False` to a reference whose value may be missing.
        cwd: The working directory: a folder below the run's directory, or an absolute path.
        worktree: Runs the step in a git worktree, on a branch of its own. `repo` is a folder in the
            repository. Steps with the same `repo` and `key` share a worktree. Both are optional,
            and each is text or a reference.
        pool: The pool of spawners that may run the step. The default is the run's pool.
        timeout: The seconds that one attempt may take. Then all its processes are ended, and the
            attempt counts as failed. By default there is no limit.
        max_retries: How many times a failed attempt is tried again. The default is 0. The wait
            starts near 1 s, and doubles up to a minute.
        on_fail: What follows the last failed attempt: `"abort"` (the default) fails the run,
            `"continue"` lets the dependent steps run, and a step's name runs that step.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.BranchStep, unnamed, dict(fields))


def parallel(*unnamed: Never, **fields: Unpack[ParallelFields]) -> StepDefinition:
    """Start several steps side by side, and end when they all have ended.

    The step succeeds if each branch has succeeded or been skipped.

    Args:
        branches: The names of the steps to start. They are defined beside this step. Required.
        on_all_complete: The name of a step to run after this step succeeds.
        on_fail: What follows when a branch has failed: `"abort"` (the default) fails the run,
            `"continue"` lets the dependent steps run, and a step's name runs that step. Any value
            but `"abort"` also catches a branch that would abort the run.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.ParallelStep, unnamed, dict(fields))


def terminal(*unnamed: Never, **fields: Unpack[TerminalFields]) -> StepDefinition:
    """End the run, once the steps that are under way have finished.

    Args:
        message: The run's closing message, of up to 4,000 characters.
        exit_code: The run's exit code, from 0 to 255. The default, 0, makes the run succeed. Any
            other code makes it fail.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.TerminalStep, unnamed, dict(fields))


def loop(*unnamed: Never, **fields: Unpack[LoopFields]) -> StepDefinition:
    """Repeat a body of steps until a handoff has the wanted value.

    An iteration can read the previous iteration's handoffs as optional ones (`"review?"`). After
    the loop, later steps read the last handoffs by their names.

    Args:
        body: The steps of one iteration, by name. They can read handoffs from outside the body, but
            their edges stay inside. Required.
        until: The condition that is checked after each iteration, as in `{"from":
            "handoff.review.verdict", "equals": "pass"}`. A step of the body must write that
            handoff. Required.
        max_iterations: The most iterations, up to 10,000. If the condition still does not hold, the
            step fails, and `relay resume` allows as many again. Required.
        on_fail: What follows when an iteration fails or the iterations run out: `"abort"` (the
            default) fails the run, `"continue"` lets the dependent steps run, and a step's name
            runs that step.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.LoopStep, unnamed, dict(fields))


def map(*unnamed: Never, **fields: Unpack[MapFields]) -> StepDefinition:  # noqa: A001
    """Run a body of steps for each item of a list, and collect the results in a list.

    An item's result is the handoff of the body's final step, or an object by handoff name if there
    are several.

    Args:
        over: A reference to the list, such as `"handoff.plan.tasks"`. The list may have up to
            10,000 items. Required.
        body: The steps for one item, by name. Their templates and references can use `item` and
            `index`. Required.
        concurrency: How many items may be under way at once. The default is the run's
            `parallelism`, which also still limits the steps.
        output: Where the list of results goes. `handoff` names JSON that later steps can read, and
            `artifact` names a file that is kept with the run. `schema` is a Pydantic type or a JSON
            Schema that the output must fit.
        worktree: Gives each item a git worktree, for all the steps of its body. `repo` and `key`
            are optional, and each is text or a reference. A text key gets the item's index added.
            Two items may not have the same key.
        on_fail: What follows when an item fails: `"abort"` (the default) fails the run,
            `"continue"` lets the dependent steps run, and a step's name runs that step. With any
            value but `"abort"`, the other items finish first, and a failed item's result is `null`.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.MapStep, unnamed, dict(fields))


def ask(*unnamed: Never, **fields: Unpack[AskFields]) -> StepDefinition:
    """Put questions to a person, and wait for the answers without holding a process.

    Answer with `relay answer` or in the console. The run is `paused` once no other step can go on.

    Args:
        questions: A list of questions, or a reference to such a list. Each has an `id`, a `label`
            and a `kind`: `"text"` (the default), `"multiline"`, `"select"`, `"multiselect"`,
            `"confirm"` or `"number"`. The two kinds of select take `options`. A question with no
            `default` must be answered. Required.
        message: A template that is shown above the questions.
        context_from: The handoffs that `message` may use. Write `"name?"` for a handoff that may be
            missing.
        output: Where the object of answers, by question id, goes. `handoff` names JSON that later
            steps can read, and `artifact` names a file that is kept with the run. `schema` is a
            Pydantic type or a JSON Schema that the output must fit. Answers that do not fit leave
            the questions open.
        timeout: The seconds after which the step fails if nobody has answered. By default the
            questions stay open.
        on_fail: What follows when the step fails or times out: `"abort"` (the default) fails the
            run, `"continue"` lets the dependent steps run, and a step's name runs that step.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.AskStep, unnamed, dict(fields))


def wait(*unnamed: Never, **fields: Unpack[WaitFields]) -> StepDefinition:
    """Let time pass, or wait for an event, without holding a process.

    Give exactly one of `seconds` and `event`. The wait outlasts any restart.

    Args:
        seconds: How long to wait.
        event: The type of the event to wait for, such as `"ci.passed"`. The step takes the oldest
            matching event since the run began that the run has not used yet.
        match: Paths in the event, each with the value or the reference that it must equal as text,
            as in `{"data.commit": {"from": "input.commit"}}`. An optional reference whose value is
            missing matches any event.
        output: Where the whole CloudEvent goes. `handoff` names JSON that later steps can read, and
            `artifact` names a file that is kept with the run. `schema` is a Pydantic type or a JSON
            Schema that the output must fit.
        timeout: The seconds after which the step fails. By default there is no limit.
        on_fail: What follows when the step fails or times out: `"abort"` (the default) fails the
            run, `"continue"` lets the dependent steps run, and a step's name runs that step.
        depends_on: The names of the steps that must have ended before this step starts.

    Raises:
        FlowDefinitionError: An option is unknown, missing or invalid.
    """
    return _define(flow.WaitStep, unnamed, dict(fields))


def step_definitions(
    given: Mapping[str, object], place: str, faults: list[Fault]
) -> dict[str, StepDefinition]:
    """Return the given steps, and add to `faults` for each value that is not a step.

    A placeholder replaces such a value, so that the rest of the flow is still checked.
    """
    steps = {}
    for name, step in given.items():
        if not isinstance(step, StepDefinition):
            advice = "Use step.prompt(...), step.script(...), etc."
            message = f"A {type(step).__name__} is not a step. {advice}"
            faults.append(Fault(path=f"{place}.{name}", message=message))
            step = StepDefinition(flow.TerminalStep())
        steps[name] = step
    return steps


def positional_argument_faults(unnamed: Sequence[object]) -> list[Fault]:
    """Return a fault if any argument was passed by position."""
    message = "Give each argument by name. To pass a dict of them, write **fields."
    return [Fault(path="", message=message)] if unnamed else []


def _define(
    kind: type[flow.Step], unnamed: Sequence[object], fields: dict[str, Any]
) -> StepDefinition:
    """Validate a constructor's options against the step's model, and report all faults at once."""
    faults = positional_argument_faults(unnamed)
    output_type = None
    output = fields.get("output")
    if isinstance(output, Mapping) and output.get("schema") is not None:
        try:
            output_type = ValueType.of(output["schema"])
        except ValueError as error:
            faults.append(Fault(path="output.schema", message=str(error)))
        fields["output"] = {**output, "schema": output_type.schema if output_type else {}}
    body = {}
    if isinstance(fields.get("body"), Mapping):
        body = step_definitions(fields["body"], "body", faults)
        fields["body"] = {name: step.spec for name, step in body.items()}
    # JSON omits a null `equals`, so the model cannot require the field.
    until = fields.get("until")
    if isinstance(until, Mapping) and "equals" not in until:
        faults.append(Fault(path="until.equals", message="Give the value that ends the loop."))
    if fields.get("questions") in ([], ()):
        faults.append(Fault(path="questions", message="Give at least one question."))
    try:
        spec = kind.model_validate(fields)
    except ValidationError as error:
        faults += faults_of(error, fields=[*kind.model_fields, *_INNER_FIELDS])
    if faults:
        raise FlowDefinitionError(f"step.{kind.model_fields['kind'].default} has faults:", faults)
    return StepDefinition(spec, output_type, body)


def _default_constructor(model: type[flow.WorkStep]) -> Callable[..., StepDefinition]:
    def construct(*unnamed: Never, **fields: Any) -> StepDefinition:
        return _define(model, unnamed, fields)

    construct.__doc__ = model.__doc__
    return construct


# A kind of step that has no typed constructor above gets one from its model.
for _kind, _model in flow.WORK_STEPS.items():
    if _kind not in __all__:
        globals()[_kind] = _default_constructor(_model)
        __all__.append(_kind)
