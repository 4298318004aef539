"""References, such as `handoff.plan.tasks.0`: what they name, and the values that they find."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from relay_proto import jsontext
from relay_proto.errors import did_you_mean
from relay_proto.fields import From
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import MapStep, Step, Worktree

INPUT, ITEM, INDEX = "input", "item", "index"
RESERVED_NAMES = (INPUT, ITEM, INDEX)
"""Prompts see handoffs beside these, so no handoff may take one of the names."""


class Target(NamedTuple):
    """Where a reference points: into the input, an item, or the handoff called `name`."""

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

    @staticmethod
    def of(field: str, source: From) -> "Use":
        return Use(field, Target.of(source.reference), source.required)


def uses(step: Step) -> Iterator[Use]:
    """What a step looks up as it starts."""
    for name in vars(step).get("context_from", ()):
        yield Use("context_from", Target(name.removesuffix("?")), not name.endswith("?"))
    yield from (use for use in _references(step) if not _is_per_item(step, use))


def item_uses(step: Step) -> Iterator[Use]:
    """What a map looks up for each of its own items."""
    return (use for use in _references(step) if _is_per_item(step, use))


def _is_per_item(step: Step, use: Use) -> bool:
    return isinstance(step, MapStep) and use.field != "over" and use.target.name in (ITEM, INDEX)


def _references(step: Step) -> Iterator[Use]:
    """In any field, in a dict or in a worktree. So a new kind of step need not list its own."""
    for field, value in vars(step).items():
        if (kind := type(value)) is From:  # For a model, `isinstance` is several times slower.
            yield Use.of(field, value)
        elif kind is dict or kind is Worktree:
            for name, part in dict(value).items():
                if type(part) is From:
                    yield Use.of(f"{field}.{name}", part)


ABSENT = object()


def look_up(field: str, source: From, values: Mapping[str, Any]) -> Any:
    """The value; or `ABSENT`, if there is none and the step can do without."""
    try:
        return Target.of(source.reference).find(values)
    except LookupError as missing:
        if source.required:
            message = f"{field} needs {source.reference}. {missing}"
            raise StepFailureError(message, FailureCode.MISSING_VALUE) from None
        return ABSENT


def text_of(field: str, given: str | From | None, values: Mapping[str, Any]) -> str | None:
    """A field that is text or a reference. What is not a string comes as JSON."""
    if not isinstance(given, From):
        return given
    if (value := look_up(field, given, values)) is ABSENT:
        return None
    return jsontext.clean(value) if isinstance(value, str) else jsontext.dump(value)
