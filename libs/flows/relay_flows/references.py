"""References to values, such as `handoff.plan.tasks.0`.

This module lists the references of a step, for the checks of a flow and for forks. It also looks up
their values when the step runs.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from relay_proto import jsontext
from relay_proto.faults import did_you_mean
from relay_proto.fields import From
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import AgentStep, AskStep, LoopStep, MapStep, PromptStep, Step
from relay_proto.runs.step_options import Worktree

INPUT = "input"
ITEM = "item"
INDEX = "index"
RESERVED_NAMES = (INPUT, ITEM, INDEX)
"""Templates see handoffs beside these names, so no handoff may have one of them."""


class ValuePath(NamedTuple):
    """Where a reference points: into the input, an item, or the handoff called `name`."""

    name: str
    path: tuple[str, ...] = ()

    @staticmethod
    def of(reference: str) -> "ValuePath":
        """Parse a reference."""
        name, *path = reference.removeprefix("handoff.").split(".")
        return ValuePath(name, tuple(path))

    def find(self, values: Mapping[str, Any]) -> Any:
        """Return the value at this path, or raise a `LookupError` that says what is missing."""
        if self.name not in values:
            raise LookupError(f"No step has written the handoff {self.name!r}.")
        value = values[self.name]
        seen = self.name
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


class ReferenceUse(NamedTuple):
    """One place where a step refers to a value."""

    field: str
    target: ValuePath
    required: bool

    @staticmethod
    def of(field: str, source: From) -> "ReferenceUse":
        return ReferenceUse(field, ValuePath.of(source.reference), source.required)


def reference_uses(step: Step) -> Iterator[ReferenceUse]:
    """Yield the references that a step looks up when it starts."""
    for name in vars(step).get("context_from", ()):
        yield ReferenceUse(
            "context_from", ValuePath(name.removesuffix("?")), not name.endswith("?")
        )
    yield from (use for use in _references(step) if not _is_per_item(step, use))


def item_reference_uses(step: Step) -> Iterator[ReferenceUse]:
    """Yield the references that a map looks up for each of its items."""
    return (use for use in _references(step) if _is_per_item(step, use))


def _is_per_item(step: Step, use: ReferenceUse) -> bool:
    return isinstance(step, MapStep) and use.field != "over" and use.target.name in (ITEM, INDEX)


def _references(step: Step) -> Iterator[ReferenceUse]:
    """Yield the references in a step's fields, including those in a dict or a worktree.

    All fields are searched, so a new kind of step need not list its own.
    """
    for field, value in vars(step).items():
        kind = type(value)
        if kind is From:  # For a model, `isinstance` is several times slower.
            yield ReferenceUse.of(field, value)
        elif kind is dict or kind is Worktree:
            for name, part in dict(value).items():
                if type(part) is From:
                    yield ReferenceUse.of(f"{field}.{name}", part)


ABSENT = object()
"""Stands for a missing value, since None is a value that JSON can hold."""


def look_up(field: str, source: From, values: Mapping[str, Any]) -> Any:
    """Return a reference's value, or `ABSENT` if an optional reference has none.

    Raise `StepFailureError` if a required value is missing. `field` names the option in that error.
    """
    try:
        return ValuePath.of(source.reference).find(values)
    except LookupError as missing:
        if source.required:
            message = f"{field} needs {source.reference}. {missing}"
            raise StepFailureError(message, FailureCode.MISSING_VALUE) from None
        return ABSENT


def resolve_text(field: str, given: str | From | None, values: Mapping[str, Any]) -> str | None:
    """Return the text of an option that is text or a reference. Other values become JSON."""
    if not isinstance(given, From):
        return given
    value = look_up(field, given, values)
    if value is ABSENT:
        return None
    return jsontext.clean(value) if isinstance(value, str) else jsontext.dump(value)


_TAG = re.compile(r"\{\{+~?\s*(.*?)(?:\}\}|\Z)", re.DOTALL)
_WORD = re.compile(r"""[^\s()=|~&#^"']+""")
_CHANGES_CONTEXT = re.compile(r"#\s*(each|with)\s")


def paths_read(step: Step) -> Iterator[ValuePath]:
    """Yield the values that a step's references and template read, without its body's steps.

    A fork uses this to tell whether a changed input affects the step. In doubt, a value counts as
    read.
    """
    yield from (use.target for use in reference_uses(step))
    match step:
        case PromptStep(prompt=str(text)) | AgentStep(task=str(text)) | AskStep(message=str(text)):
            yield from _paths_in_template(text)
        case LoopStep():
            yield ValuePath.of(step.until.reference)


def _paths_in_template(template: str) -> Iterator[ValuePath]:
    """Yield the parts of `input` and `item` that a template names.

    The Handlebars library reports only top-level names, so it cannot tell `input.a` from `input.b`.
    """
    open_blocks: list[bool] = []  # For each open block, whether it changes what `this` means.
    for tag in _TAG.findall(template):
        if tag.startswith("!"):
            continue
        if tag.startswith("/"):
            del open_blocks[-1:]
            continue
        if open_blocks and tag.startswith(("else", "^")):
            open_blocks[-1] = False
        for word in _WORD.findall(tag):
            yield from _paths_of_expression(word, this_is_root=not any(open_blocks))
        if tag.startswith("#"):
            open_blocks.append(bool(_CHANGES_CONTEXT.match(tag)))


def _paths_of_expression(path: str, this_is_root: bool) -> Iterator[ValuePath]:
    """Yield what a path such as `../input.files.length` reads. The bare context is all values."""
    parts = [part for part in re.split(r"[./]", path) if part not in ("", "this", "@root")]
    if not parts:
        if this_is_root or path.startswith(("..", "@root")):
            yield from (ValuePath(INPUT), ValuePath(ITEM))
        return
    name = parts[0].strip("[]")
    fields = []
    for part in parts[1:]:
        if part == "length" or part.startswith("["):
            break
        fields.append(part)
    if name in (INPUT, ITEM):
        yield ValuePath(name, tuple(fields))
