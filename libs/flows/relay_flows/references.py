"""References, such as `handoff.plan.tasks.0`: what they name, and the values that they find."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from relay_proto.errors import did_you_mean
from relay_proto.flow import From, PromptStep, Step, WorkStep

INPUT = "input"
RESERVED_NAMES = (INPUT, "item", "index")
"""Prompts see handoffs beside these, so no handoff may take one of the names."""


class Target(NamedTuple):
    """Where a reference points: into the input, or into the handoff called `name`."""

    name: str
    path: tuple[str, ...] = ()

    @staticmethod
    def of(reference: str) -> "Target":
        name, *path = reference.removeprefix("handoff.").split(".")
        return Target(name, tuple(path))

    def find(self, values: Mapping[str, Any]) -> Any:
        """The value that it points at. A LookupError says what is missing."""
        if self.name not in values:
            raise LookupError(f"No step has written the handoff {self.name!r}.")
        value, seen = values[self.name], self.name
        for part in self.path:
            if isinstance(value, dict) and part in value:
                value = value[part]
            elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
                value = value[int(part)]
            else:
                hint = did_you_mean(part, value) if isinstance(value, dict) else ""
                raise LookupError(f"{seen} has no {part!r}.{hint}")
            seen += f".{part}"
        return value


class Use(NamedTuple):
    """One place where a step refers to a value."""

    field: str
    target: Target
    required: bool


def uses(step: Step) -> Iterator[Use]:
    if isinstance(step, PromptStep):
        for name in step.context_from:
            yield Use("context_from", Target(name.removesuffix("?")), not name.endswith("?"))
    if isinstance(step, WorkStep):
        for variable, value in step.env.items():
            if isinstance(value, From):
                yield Use(f"env.{variable}", Target.of(value.reference), value.required)
