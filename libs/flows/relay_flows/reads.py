"""Which values a step reads, as far as its definition tells. In doubt, a value counts as read."""

import re
from collections.abc import Iterator

from relay_flows.references import INPUT, ITEM, Target, uses
from relay_proto.runs.flow import AgentStep, AskStep, LoopStep, PromptStep, Step

_TAG = re.compile(r"\{\{+~?\s*(.*?)(?:\}\}|\Z)", re.DOTALL)
_WORD = re.compile(r"""[^\s()=|~&#^"']+""")
_CHANGES_CONTEXT = re.compile(r"#\s*(each|with)\s")


def targets_read(step: Step) -> Iterator[Target]:
    """Yield what the step's references and its template point at. A body's steps are not asked."""
    yield from (use.target for use in uses(step))
    match step:
        case PromptStep(prompt=str(text)) | AgentStep(task=str(text)) | AskStep(message=str(text)):
            yield from _targets_in_template(text)
        case LoopStep():
            yield Target.of(step.until.reference)


def _targets_in_template(template: str) -> Iterator[Target]:
    """Yield the parts of `input` and `item` that a template names.

    The Handlebars library reports only top-level names, so it cannot tell `input.a` from `input.b`.
    """
    open_blocks: list[bool] = []  # For each, whether `this` means something of its own inside.
    for tag in _TAG.findall(template):
        if tag.startswith("!"):
            continue
        if tag.startswith("/"):
            del open_blocks[-1:]
            continue
        if open_blocks and tag.startswith(("else", "^")):
            open_blocks[-1] = False
        for word in _WORD.findall(tag):
            yield from _targets_of_path(word, this_is_root=not any(open_blocks))
        if tag.startswith("#"):
            open_blocks.append(bool(_CHANGES_CONTEXT.match(tag)))


def _targets_of_path(path: str, this_is_root: bool) -> Iterator[Target]:
    """Yield what a path such as `../input.files.length` reads. The bare context is all values."""
    parts = [part for part in re.split(r"[./]", path) if part not in ("", "this", "@root")]
    if not parts:
        if this_is_root or path.startswith(("..", "@root")):
            yield from (Target(INPUT), Target(ITEM))
        return
    name, fields = parts[0].strip("[]"), []
    for part in parts[1:]:
        if part == "length" or part.startswith("["):
            break
        fields.append(part)
    if name in (INPUT, ITEM):
        yield Target(name, tuple(fields))
