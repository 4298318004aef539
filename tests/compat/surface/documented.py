"""Narrows a surface to the names that the user docs show, since only those are promised."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Unpack, get_args, get_origin

from tests.compat.surface.annotations import PROTOCOLS
from tests.compat.surface.shorthand import LISTED_SHAPES, ONE_SHAPE

ROOT = Path(__file__).parents[3]
FOR_CONTRIBUTORS = ("docs/internals/*", "docs/concepts.md")
"""The pages that name parts of the source, such as the map of the code, and promise nothing."""
DIRECTIVE = re.compile(r"^::: ([\w.]+)$(?!\n +options: { members: false })", re.MULTILINE)
"""A line that the site replaces with an object's signature, members and docstrings."""
CODE = re.compile(r"^```.*?^```$|`[^`]+`", re.MULTILINE | re.DOTALL)
NAME = re.compile(r"--?[a-z][\w-]*|\w+")
UNNAMED = {*PROTOCOLS, "*", "**"}
"""Members that a program uses without naming them, as in `async with`."""

NARROWED_PARTS = ("python", "commands")
"""The docs show the other parts whole, in generated references such as `/openapi.json`."""


def documented_names(root=ROOT):
    """Return every name in the user docs' code, their Python reference, and the flow templates."""
    texts = [
        page.read_text()
        for page in [root / "README.md", *root.glob("docs/**/*.md")]
        if not any(map(page.match, FOR_CONTRIBUTORS))
    ]
    code = [snippet for text in texts for snippet in CODE.findall(text)]
    code += [file.read_text() for file in root.glob("libs/cli/relay_cli/examples/**/*.py")]
    names = set(NAME.findall("\n".join(code)))
    for text in texts:
        for path in DIRECTIVE.findall(text):
            names |= {path.rpartition(".")[2], *_names_in_reference(resolve_name(path))}
    return names


def _names_in_reference(value):
    """Yield the public members of a class of Relay's, or the parameters of a function."""
    if inspect.isclass(value):
        for base in value.__mro__:
            if not base.__module__.startswith("relay"):
                continue
            for name in {*vars(base), *inspect.get_annotations(base)}:
                if not name.startswith("_"):
                    yield name
                is_shown = name == "__init__" or not name.startswith("_")
                if is_shown and inspect.isroutine(member := getattr(base, name, None)):
                    yield from _names_in_reference(member)
    else:
        for name, parameter in inspect.signature(value).parameters.items():
            if get_origin(parameter.annotation) is Unpack:
                yield from get_args(parameter.annotation)[0].__annotations__
            else:
                yield name


def narrowed(surface, names):
    """The surface without members that are not in `names`, or definitions that only those use."""
    definitions = {name: _narrowed(shape, names) for name, shape in surface["$defs"].items()}
    members = _narrowed({"properties": surface["properties"]}, names)
    used, pending = set(), _references(members)
    while pending:
        used.add(name := pending.pop())
        pending |= _references(definitions[name]) - used
    return members | {"$defs": {name: definitions[name] for name in sorted(used)}}


def _narrowed(shape, names):
    """A required or positional argument stays, because a call depends on it without naming it."""
    if not isinstance(shape, dict):
        return shape
    result = shape | {word: _narrowed(shape[word], names) for word in ONE_SHAPE if word in shape}
    for word in shape.keys() & LISTED_SHAPES:
        result[word] = [_narrowed(member, names) for member in shape[word]]
    implied = {*UNNAMED, *shape.get("positions", ())}
    if shape.get("type") != "object":
        implied |= set(shape.get("required", ()))
    kept = {
        name: _narrowed(member, names)
        for name, member in shape.get("properties", {}).items()
        if name in implied or names.issuperset(NAME.findall(name))
    }
    if "properties" in shape:
        result["properties"] = kept
    if "defaults" in shape:
        result["defaults"] = {name: one for name, one in shape["defaults"].items() if name in kept}
    return result


def _references(shape):
    if isinstance(shape, str):
        return set(re.findall(r"#([\w.]+)", shape))
    if not isinstance(shape, dict):
        return set()
    inner = [shape[word] for word in ONE_SHAPE if word in shape]
    inner += [member for word in LISTED_SHAPES for member in shape.get(word, ())]
    inner += shape.get("properties", {}).values()
    own = {shape["$ref"]} if "$ref" in shape else set()
    return own.union(*map(_references, inner))
