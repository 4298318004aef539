"""`define_flow`, which checks a flow whole and gives it as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Never, Required, TypedDict, Unpack

from pydantic import ValidationError

from relay_flows.checks import graph_faults
from relay_flows.step import StepDefinition, unnamed_faults
from relay_flows.typed import Typed
from relay_proto.errors import Fault, FlowDefinitionError, faults_of
from relay_proto.flow import FlowSpec, TerminalStep


class FlowFields(TypedDict, total=False):
    name: Required[str]
    version: Required[str]
    description: str
    input: Any
    """A Pydantic type, or a JSON Schema."""
    steps: Required[Mapping[str, StepDefinition]]
    parallelism: int
    max_budget_usd: float | None


@dataclass(frozen=True, eq=False)
class Flow:
    spec: FlowSpec
    input_type: Typed
    steps: Mapping[str, StepDefinition]

    @property
    def name(self) -> str:
        return self.spec.name

    def warnings(self) -> list[Fault]:
        message = "Its validators will not run: a handoff is checked against JSON Schema only."
        return [
            Fault(path=f"steps.{name}.output.schema", message=message)
            for name, step in self.steps.items()
            if step.output_type and step.output_type.has_validators
        ]


def define_flow(*unnamed: Never, **fields: Unpack[FlowFields]) -> Flow:
    """Compile a flow, or raise `FlowDefinitionError` with every fault that it has."""
    faults = unnamed_faults(unnamed)
    given: dict[str, Any] = dict(fields)
    input_type = Typed({})
    if given.get("input") is not None:
        try:
            input_type = Typed.of(given["input"])
        except ValueError as error:
            faults.append(Fault(path="input", message=str(error)))
        given["input"] = input_type.schema
    steps = {}
    if isinstance(given.get("steps"), Mapping):
        steps = {name: _definition(name, step, faults) for name, step in given["steps"].items()}
        given["steps"] = {name: step.spec for name, step in steps.items()}
        faults += graph_faults({str(n): s.spec for n, s in steps.items()}, input_type.schema)
    try:
        spec = FlowSpec.model_validate(given)
    except ValidationError as error:
        faults = faults_of(error, fields=FlowSpec.model_fields) + faults
    if faults:
        raise FlowDefinitionError(f"The flow {given.get('name', '')!r} has faults:", faults)
    return Flow(spec, input_type, steps)


def _definition(name: str, step: object, faults: list[Fault]) -> StepDefinition:
    """A stand-in takes the place of what is no step, so that the rest is still checked."""
    if isinstance(step, StepDefinition):
        return step
    message = f"A {type(step).__name__} is not a step. Use step.prompt(...), step.script(...), etc."
    faults.append(Fault(path=f"steps.{name}", message=message))
    return StepDefinition(TerminalStep())
