"""Checks a whole flow and compiles it to plain data, in `define_flow`.

A fault makes the flow invalid, while a warning marks a probable mistake in a valid flow. Both are
`Fault` objects. A `place` is a dotted path into the definition, such as `steps.each.body`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Never, Required, TypedDict, Unpack

from pydantic import ValidationError

from relay_flows.graph_checks import graph_faults
from relay_flows.schemas.value_type import ValueType
from relay_flows.step import StepDefinition, positional_argument_faults, step_definitions
from relay_proto.errors import FlowDefinitionError
from relay_proto.events.patterns import path_warning
from relay_proto.faults import Fault, faults_of
from relay_proto.runs.flow import CommandStep, FlowSpec, MapStep, WaitStep

_PLACEHOLDER = re.compile(r"\{\{ *((?:input|item|handoff)(?:\.[\w.-]+)?) *\}\}")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_INLINE_PROGRAM = re.compile(r"-[a-z]*c")
"""The flag that gives a shell its program, as in `sh -c` and `bash -ec`."""


class FlowFields(TypedDict, total=False):
    """The options of `define_flow`."""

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
    """A flow as `define_flow` returns it. Assign it to `flow` in a flow.py, or pass it to a run."""

    spec: FlowSpec
    """The flow as plain data, which is all that the services see."""
    input_type: ValueType
    """The type of a run's input, with its Python validators."""
    steps: Mapping[str, StepDefinition]
    file: Path | None = None
    """The file that defines the flow, if that is known."""
    was_loaded: bool = False
    """Whether Relay imported the flow from `file`, and so can import it again."""

    @property
    def name(self) -> str:
        """The name that was given to `define_flow`."""
        return self.spec.name

    def output_types(self) -> Iterator[tuple[str, ValueType]]:
        """Yield the type of each step's output, by the step's path: `each.review`."""
        pending = [("", self.steps)]
        while pending:
            scope, steps = pending.pop()
            for name, step in steps.items():
                if step.output_type:
                    yield scope + name, step.output_type
                if step.body:
                    pending.append((f"{scope}{name}.", step.body))

    def warnings(self) -> list[Fault]:
        """Return what is valid but probably a mistake, such as a `concurrency` with no effect."""
        return list(self._warnings(self.steps, "steps"))

    def _warnings(self, steps: Mapping[str, StepDefinition], place: str) -> Iterator[Fault]:
        slots = self.spec.parallelism
        for name, step in steps.items():
            if isinstance(step.spec, MapStep) and (step.spec.concurrency or 0) > slots:
                message = f"Only {slots} steps run at once. Raise the flow's parallelism too."
                yield Fault(path=f"{place}.{name}.concurrency", message=message)
            if isinstance(step.spec, WaitStep):
                yield from _match_warnings(step.spec, f"{place}.{name}")
            yield from self._warnings(step.body, f"{place}.{name}.body")


def _command_faults(steps: Mapping[str, StepDefinition], place: str) -> Iterator[Fault]:
    """Yield a fault for each command that could succeed without doing what it says."""
    for name, step in steps.items():
        if isinstance(step.spec, CommandStep):
            yield from _unexpanded_text_faults(step.spec, f"{place}.{name}")
        yield from _command_faults(step.body, f"{place}.{name}.body")


def _match_warnings(step: WaitStep, place: str) -> Iterator[Fault]:
    """Yield a warning for each entry of a wait step's `match` that is probably a mistake."""
    for path, value in step.match.items():
        if isinstance(value, str) and value.startswith(("input.", "handoff.", "item.")):
            message = f'It is compared as text. To look it up, write {{"from": "{value}"}}.'
            yield Fault(path=f"{place}.match.{path}", message=message)
        if warning := path_warning(path):
            yield Fault(path=f"{place}.match.{path}", message=warning)


def _unexpanded_text_faults(step: CommandStep, place: str) -> Iterator[Fault]:
    """Yield a fault for each `{{input.x}}` or `$VARIABLE` that nothing will replace.

    Only the flow's own names count, since many programs use braces and dollars themselves.
    """
    texts = [("run", word) for word in step.run]
    texts += [(f"env.{name}", text) for name, text in step.env.items() if isinstance(text, str)]
    for field, text in texts:
        if found := _PLACEHOLDER.search(text):
            message = (
                f"Only prompts are templates, so {found[0]} stays as it is. "
                f'Pass the value as env={{"NAME": {{"from": "{found[1]}"}}}}. '
                "If the braces are meant for the program, put that text in a file."
            )
            yield Fault(path=f"{place}.{field}", message=message)
    if any(_INLINE_PROGRAM.fullmatch(word) for word in step.run):
        return  # The command starts a shell, which replaces the variables.
    for found in filter(None, map(_VARIABLE.match, step.run)):
        if found[1] in step.env or found[1].startswith("RELAY_"):
            message = (
                f"There is no shell, so ${found[1]} is not replaced. "
                'To get one, write run=["sh", "-c", "..."].'
            )
            yield Fault(path=f"{place}.run", message=message)


def define_flow(*unnamed: Never, **fields: Unpack[FlowFields]) -> Flow:
    """Check a flow, and compile it to plain data.

    Prompt files are checked later: by `relay validate`, and before each run.

    Args:
        name: The flow's name, as lists of runs show it. Required.
        version: Any one-line label for this version of the flow, such as `"0.1.0"`. Required.
        steps: The steps by name, each made by a constructor such as `step.prompt`. Their order
            comes from `depends_on` and from routes, and not from this mapping. Required.
        description: What the flow does.
        input: A Pydantic type or a JSON Schema that a run's input must fit. The input is kept in
            the log, so it cannot hold a secret. Pass secrets with `--env`.
        parallelism: How many steps of a run may run at once. The default is 4.
        max_budget_usd: The most that a run may spend, over all its attempts and resumes. By default
            there is no limit.

    Raises:
        FlowDefinitionError: The flow has faults, such as a cycle, an unknown step or a handoff that
            no earlier step writes. The error lists them all.
    """
    faults = positional_argument_faults(unnamed)
    given: dict[str, Any] = dict(fields)
    input_type = ValueType({})
    if given.get("input") is not None:
        try:
            input_type = ValueType.of(given["input"])
        except ValueError as error:
            faults.append(Fault(path="input", message=str(error)))
        given["input"] = input_type.schema
        if input_type.has_secrets:
            message = (
                "An input is kept in the log, so it cannot hold a secret. Pass that with --env."
            )
            faults.append(Fault(path="input", message=message))
    steps = {}
    if isinstance(given.get("steps"), Mapping):
        steps = step_definitions(given["steps"], "steps", faults)
        given["steps"] = {name: step.spec for name, step in steps.items()}
        specs = {str(name): step.spec for name, step in steps.items()}
        faults += graph_faults(specs, input_type.schema)
        faults += _command_faults(steps, "steps")
    try:
        spec = FlowSpec.model_validate(given)
    except ValidationError as error:
        faults = faults_of(error, fields=FlowSpec.model_fields) + faults
    if faults:
        raise FlowDefinitionError(f"The flow {given.get('name', '')!r} has faults:", faults)
    return Flow(spec, input_type, steps)
