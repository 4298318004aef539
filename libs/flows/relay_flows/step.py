"""The constructors of steps. Each raises `FlowDefinitionError` at once, with every fault."""

from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True)
class StepDefinition:
    spec: flow.Step
    output_type: ValueType | None = None
    body: Mapping[str, "StepDefinition"] = field(default_factory=dict)


ReferenceFields = Mapping[str, str | bool]
"""As in `{"from": "handoff.plan.tasks", "required": False}`."""


class OutputFields(TypedDict, total=False):
    handoff: str
    schema: Any
    artifact: str | PurePath


class StepFields(TypedDict, total=False):
    depends_on: Sequence[str]


class WorktreeFields(TypedDict, total=False):
    repo: str | PurePath | ReferenceFields
    key: str | ReferenceFields


class WorkFields(StepFields, total=False):
    env: Mapping[str, str | PurePath | ReferenceFields]
    worktree: WorktreeFields
    cwd: str | PurePath
    pool: str
    max_retries: int
    timeout: float | timedelta
    on_fail: str


class PromptFields(WorkFields, total=False):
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
    run: Required[str | PurePath | Sequence[str | PurePath]]
    output: OutputFields
    on_exit: Mapping[int | str, str]


class BranchFields(WorkFields, total=False):
    run: Required[str | PurePath | Sequence[str | PurePath]]
    on_exit: Required[Mapping[int | str, str]]


class ParallelFields(StepFields, total=False):
    branches: Required[Sequence[str]]
    on_all_complete: str
    on_fail: str


class TerminalFields(StepFields, total=False):
    message: str
    exit_code: int


class LoopFields(StepFields, total=False):
    body: Required[Mapping[str, StepDefinition]]
    until: Required[Mapping[str, Any]]
    max_iterations: Required[int]
    on_fail: str


class MapFields(StepFields, total=False):
    over: Required[str | ReferenceFields]
    body: Required[Mapping[str, StepDefinition]]
    concurrency: int
    output: OutputFields
    worktree: WorktreeFields
    on_fail: str


class AskFields(StepFields, total=False):
    questions: Required[Sequence[Mapping[str, Any]] | str | ReferenceFields]
    message: str
    context_from: Sequence[str]
    output: OutputFields
    timeout: float | timedelta
    on_fail: str


class WaitFields(StepFields, total=False):
    seconds: float | timedelta
    event: str
    match: Mapping[str, Any]
    output: OutputFields
    timeout: float | timedelta
    on_fail: str


def prompt(*unnamed: Never, **fields: Unpack[PromptFields]) -> StepDefinition:
    """Ask an agent. Its reply becomes the step's handoff or artifact."""
    return _define(flow.PromptStep, unnamed, dict(fields))


def agent(*unnamed: Never, **fields: Unpack[AgentFields]) -> StepDefinition:
    """Spawn an agent, and release it once its final result is the step's handoff or artifact."""
    given: dict[str, Any] = dict(fields)
    match given:
        case {"result": {"schema": schema, **rest}, "output": {**output}} if not rest:
            del given["result"]  # As `spawn_agent` spells it.
            given["output"] = {"schema": schema, **output}
        case {"result": _}:
            advice = "Give only a 'schema' here, and name the handoff in 'output'."
            raise FlowDefinitionError(
                "step.agent has faults:", [Fault(path="result", message=advice)]
            )
    return _define(flow.AgentStep, unnamed, given)


def script(*unnamed: Never, **fields: Unpack[ScriptFields]) -> StepDefinition:
    """Run a command, with no shell. Its stdout becomes the step's handoff or artifact."""
    return _define(flow.ScriptStep, unnamed, dict(fields))


def branch(*unnamed: Never, **fields: Unpack[BranchFields]) -> StepDefinition:
    """Run a command, and choose the next step by its exit code."""
    return _define(flow.BranchStep, unnamed, dict(fields))


def parallel(*unnamed: Never, **fields: Unpack[ParallelFields]) -> StepDefinition:
    """Start the `branches` side by side, and end when they all have."""
    return _define(flow.ParallelStep, unnamed, dict(fields))


def terminal(*unnamed: Never, **fields: Unpack[TerminalFields]) -> StepDefinition:
    """End the run, with a message and an exit code."""
    return _define(flow.TerminalStep, unnamed, dict(fields))


def loop(*unnamed: Never, **fields: Unpack[LoopFields]) -> StepDefinition:
    """Run the `body` again and again, until a value is as wanted."""
    return _define(flow.LoopStep, unnamed, dict(fields))


def map(*unnamed: Never, **fields: Unpack[MapFields]) -> StepDefinition:  # noqa: A001
    """Run the `body` for each item of a list. The output is the list of their results."""
    return _define(flow.MapStep, unnamed, dict(fields))


def ask(*unnamed: Never, **fields: Unpack[AskFields]) -> StepDefinition:
    """Put questions to a person, and hold no process until they are answered."""
    return _define(flow.AskStep, unnamed, dict(fields))


def wait(*unnamed: Never, **fields: Unpack[WaitFields]) -> StepDefinition:
    """Wait for an `event`, or for `seconds`, and hold no process meanwhile."""
    return _define(flow.WaitStep, unnamed, dict(fields))


def step_definitions(
    given: Mapping[str, object], place: str, faults: list[Fault]
) -> dict[str, StepDefinition]:
    """A stand-in takes the place of what is no step, so that the rest is still checked."""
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
    message = "Give each argument by name. To pass a dict of them, write **fields."
    return [Fault(path="", message=message)] if unnamed else []


def _define(
    kind: type[flow.Step], unnamed: Sequence[object], fields: dict[str, Any]
) -> StepDefinition:
    faults = positional_argument_faults(unnamed)
    output_type = None
    if isinstance(output := fields.get("output"), Mapping) and output.get("schema") is not None:
        try:
            output_type = ValueType.of(output["schema"])
        except ValueError as error:
            faults.append(Fault(path="output.schema", message=str(error)))
        fields["output"] = {**output, "schema": output_type.schema if output_type else {}}
    body = {}
    if isinstance(fields.get("body"), Mapping):
        body = step_definitions(fields["body"], "body", faults)
        fields["body"] = {name: step.spec for name, step in body.items()}
    # On the wire, a null is left out, so the model itself cannot insist on this.
    if isinstance(until := fields.get("until"), Mapping) and "equals" not in until:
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
