"""Builds the CLI's reference page from the help of its commands, for `make contracts`.

A flag that several commands share, with the same help, is described once, above the commands.
"""

import inspect
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from cyclopts import App, Argument

from relay_cli.main import COMMANDS, create_app

SHARED_BY = 3
"""How many commands must have a flag for the page to describe the flag only once."""
_MARKUP = re.compile(r"(`[^`]*`)|[*<\[]")
"""A span of code, or a character of the help that Markdown would otherwise take for markup."""


@dataclass(frozen=True, order=True)
class _Option:
    """A flag or a positional argument, with its name and its help in Markdown."""

    name: str
    help: str


@dataclass(frozen=True)
class _Command:
    words: str
    help: str
    arguments: list[_Option]
    flags: list[_Option]


def page() -> str:
    """Return the shared flags, and then every command in the groups of `relay --help`."""
    app = create_app()
    groups = {
        title: [
            command
            for names in modules.values()
            for name in names
            for command in _commands(app[name], f"relay {name}")
        ]
        for title, modules in COMMANDS.items()
    }
    shared = _shared_flags([command for commands in groups.values() for command in commands])
    blocks = ["## Shared flags", _bullets(shared)]
    for title, commands in groups.items():
        blocks.append(f"## {title}")
        for command in commands:
            blocks += _describe(command, shared)
    return "\n\n".join(blocks) + "\n"


def _commands(app: App, words: str) -> Iterator[_Command]:
    """Yield the command itself, if it does anything, and then its subcommands."""
    if app.default_command:
        collection = app.assemble_argument_collection(parse_docstring=True)
        shown = [argument for argument in collection if argument.show and not argument.children]
        description, _, _ = inspect.cleandoc(app.help).partition("\nParameters\n")
        yield _Command(
            words,
            _as_markdown(description),
            arguments=[_option(argument) for argument in shown if argument.is_positional_only()],
            flags=[_option(argument) for argument in shown if not argument.is_positional_only()],
        )
    for name in app:
        if not name.startswith("-"):
            yield from _commands(app[name], f"{words} {name}")


def _option(argument: Argument) -> _Option:
    name = ", ".join(f"`{name}`" for name in argument.names)
    notes = []
    if choices := argument.get_choices():
        notes.append(", ".join(f"`{choice}`" for choice in choices))
    default = argument.field_info.default
    if isinstance(default, str | int | float) and default:
        notes.append(f"default `{default}`")
    if argument.is_positional_only() and not argument.required:
        notes.append("optional")
    if argument.required and not argument.is_positional_only():
        notes.append("required")
    if notes:
        name += f" ({'; '.join(notes)})"
    return _Option(name, _as_markdown(argument.parameter.help or ""))


def _shared_flags(commands: list[_Command]) -> list[_Option]:
    """Return the flags that enough commands share. For each name, the commonest help wins."""
    counts = Counter(flag for command in commands for flag in command.flags)
    by_name: dict[str, _Option] = {}
    for flag, count in counts.most_common():
        if count >= SHARED_BY:
            by_name.setdefault(flag.name, flag)
    return sorted(by_name.values())


def _describe(command: _Command, shared: list[_Option]) -> list[str]:
    """Return the blocks of Markdown for one command."""
    own_options = command.arguments + [flag for flag in command.flags if flag not in shared]
    shared_names = [flag.name.partition(" (")[0] for flag in command.flags if flag in shared]
    lines = [_bullets(own_options)] if own_options else []
    if shared_names:
        lines.append(f"- Shared: {', '.join(shared_names)}")
    blocks = [f"### `{command.words}`", command.help, "\n".join(lines)]
    return [block for block in blocks if block]


def _bullets(options: list[_Option]) -> str:
    return "\n".join(f"- {option.name}: {option.help}".rstrip(": ") for option in options)


def _as_markdown(help_text: str) -> str:
    """Return the help on one line, with the characters escaped that are not meant as markup."""
    escapes = {"*": r"\*", "<": "&lt;", "[": r"\["}
    return _MARKUP.sub(lambda found: found[1] or escapes[found[0]], " ".join(help_text.split()))
