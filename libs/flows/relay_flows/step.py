"""The constructors of steps. Each raises `FlowDefinitionError` at once, with every fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import PurePath
from typing import Any, Never, Required, TypedDict, Unpack

from pydantic import ValidationError

from relay_flows.typed import Typed
from relay_proto import flow
from relay_proto.errors import Fault, FlowDefinitionError, faults_of

__all__ = ["branch", "parallel", "prompt", "script", "terminal"]


@dataclass(frozen=True)
class StepDefinition:
    spec: flow.Step
    output_type: Typed | None = None


class OutputFields(TypedDict, total=False):
    handoff: str
    schema: Any
    artifact: str | PurePath


class StepFields(TypedDict, total=False):
    depends_on: Sequence[str]


class WorkFields(StepFields, total=False):
    env: Mapping[str, str | PurePath | Mapping[str, str | bool]]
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
    permission_mode: flow.PermissionMode
    system_prompt: str
    allow_denials: bool
    max_budget_usd: float
    idle_timeout: float | timedelta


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


def prompt(*unnamed: Never, **fields: Unpack[PromptFields]) -> StepDefinition:
    """Ask an agent. Its reply becomes the step's handoff or artifact."""
    return _define(flow.PromptStep, unnamed, dict(fields))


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


def unnamed_faults(unnamed: Sequence[object]) -> list[Fault]:
    message = "Give each argument by name. To pass a dict of them, write **fields."
    return [Fault(path="", message=message)] if unnamed else []


def _define(
    kind: type[flow.Step], unnamed: Sequence[object], fields: dict[str, Any]
) -> StepDefinition:
    faults = unnamed_faults(unnamed)
    output_type = None
    if isinstance(output := fields.get("output"), Mapping) and output.get("schema") is not None:
        try:
            output_type = Typed.of(output["schema"])
        except ValueError as error:
            faults.append(Fault(path="output.schema", message=str(error)))
        fields["output"] = {**output, "schema": output_type.schema if output_type else {}}
    try:
        spec = kind.model_validate(fields)
    except ValidationError as error:
        known = [*kind.model_fields, *OutputFields.__annotations__, "from", "required"]
        faults += faults_of(error, fields=known)
    if faults:
        raise FlowDefinitionError(f"step.{kind.model_fields['kind'].default} has faults:", faults)
    return StepDefinition(spec, output_type)
