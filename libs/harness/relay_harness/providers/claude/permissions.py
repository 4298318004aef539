"""Extracts what Claude's settings files forbid: deny rules, the sandbox, and guarding hooks.

`setup.py` writes the results into the one settings file that a confined Claude loads. Nothing that
is returned here can allow a call.
"""

import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from relay_harness.providers.claude.settings import (
    HookDefinition,
    PermissionSwitches,
    SettingsFile,
    SettingsFiles,
)

GUARD = (sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py")))
"""The command that runs a user's hook through `guard.py`."""
_PATH_RULE = re.compile(r"(Read|Edit|Write|NotebookEdit|Glob|Grep)\((.+)\)", re.DOTALL)

SANDBOX_SWITCHES = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
"""The sandbox's switches, each with the value that restricts."""
SANDBOX_PATHS = ("denyRead", "denyWrite", "allowRead", "allowWrite")
SANDBOX_HOSTS = ("allowedDomains", "deniedDomains")


def merged_permissions(files: SettingsFiles) -> dict[str, Any]:
    """Return the `deny` and `ask` rules of every file, and each switch that any file turns on."""
    merged: dict[str, Any] = {kind: _merged_rules(files, kind) for kind in ("deny", "ask")}
    for file in files.all:
        merged |= file.settings.permissions.model_dump(
            include=set(PermissionSwitches.model_fields), exclude_defaults=True, by_alias=True
        )
    return merged


def unreadable_patterns(files: SettingsFiles) -> list[str]:
    """Return the files that the rules keep from the model, as gitignore patterns from `/`."""
    patterns = []
    for rule in (*_merged_rules(files, "deny"), *_merged_rules(files, "ask")):
        found = _PATH_RULE.fullmatch(rule)
        if not found or found[1] != "Read" or (path := found[2]).startswith("!"):
            continue
        if path.startswith("~/"):
            path = _absolute_pattern(path.removeprefix("~"), files.home.resolve())
        elif not path.startswith("//"):
            path = _absolute_pattern(path, files.checkout.cwd)
        patterns.append(path.removeprefix("/"))
    return patterns


def _merged_rules(files: SettingsFiles, kind: str) -> list[str]:
    """Join the rules of all files.

    An exception, as in `Read(!.env.example)`, lifts the rules before it. It must not lift those of
    another file, so one file with exceptions comes first, and the others lose theirs.
    """
    rules_by_file = []
    for file in files.all:
        own = getattr(file.settings.permissions, kind)
        rules_by_file.append([moved for rule in own for moved in _relocate_rule(rule, file, files)])
    first, *others = sorted(rules_by_file, key=lambda rules: not any(map(_is_exception, rules)))
    return first + [rule for rules in others for rule in rules if not _is_exception(rule)]


def _is_exception(rule: str) -> bool:
    found = _PATH_RULE.fullmatch(rule)
    return found is not None and found[2].startswith("!")


def _relocate_rule(rule: str, file: SettingsFile, files: SettingsFiles) -> Iterator[str]:
    """Yield forms of the rule that cover the same files from Relay's own settings file.

    Claude starts `/path` at the settings' folder, and `path` at the working directory. A project's
    rule also starts at its own folder, so that it holds in a subfolder and in a worktree.
    """
    found = _PATH_RULE.fullmatch(rule)
    if not found or found[2].startswith(("//", "~/", "!")):
        yield rule
        return
    tool, path = found.groups()
    cwd = files.checkout.cwd
    is_user_file = file is files.user
    if path.startswith("/"):
        anchors = file.anchors if is_user_file else [*file.anchors, cwd]
    else:
        yield rule
        anchors = [] if is_user_file else [folder for folder in file.anchors if folder != cwd]
    for folder in dict.fromkeys(anchors):
        yield f"{tool}({_absolute_pattern(path, folder)})"


def _absolute_pattern(path: str, folder: Path) -> str:
    """Anchor a pattern at `folder`. As in a gitignore file, a bare name matches at any depth."""
    path = path.removeprefix("./")
    is_a_name = "/" not in path.removesuffix("/**").removesuffix("/")
    literal_folder = re.sub(r"[\[\]*?\\]", r"\\\g<0>", str(folder).rstrip("/"))
    return f"/{literal_folder}/{'**/' if is_a_name else ''}{path.removeprefix('/')}"


def sandbox_settings(files: SettingsFiles) -> dict[str, Any]:
    """Return the settings of Claude's sandbox, or an empty dict if no file turns it on.

    Only switches, paths and hosts are taken from a project, since its other keys can name a
    program.
    """
    merged = dict(files.user.settings.sandbox)
    for file in files.all:
        for name, restricting in SANDBOX_SWITCHES.items():
            if file.settings.sandbox.get(name) is restricting:
                merged[name] = restricting
    if merged.get("enabled") is not True:
        return {}
    loaded = [files.user, *files.loaded_by_claude]
    paths = {
        name: [
            path if path.startswith(("/", "~")) else str(folder / path)
            for file in loaded
            for path in _strings_at(file.settings.sandbox.get("filesystem"), name)
            for folder in file.anchors
        ]
        for name in SANDBOX_PATHS
    }
    hosts = {
        name: [
            host
            for file in loaded
            for host in _strings_at(file.settings.sandbox.get("network"), name)
        ]
        for name in SANDBOX_HOSTS
    }
    return merged | {
        "filesystem": _as_dict(merged.get("filesystem")) | paths,
        "network": _as_dict(merged.get("network")) | hosts,
        "excludedCommands": [
            command
            for file in loaded
            for command in _strings_at(file.settings.sandbox, "excludedCommands")
        ],
        "autoAllowBashIfSandboxed": False,  # Otherwise a read-only step could run any command.
    }


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _strings_at(table: object, name: str) -> list[str]:
    values = _as_dict(table).get(name)
    return [text for text in values if isinstance(text, str)] if isinstance(values, list) else []


def guarded_hooks(files: Sequence[SettingsFile]) -> list[dict[str, Any]]:
    """Return the `PreToolUse` hooks of `files`, wrapped so they can refuse but never allow."""
    return [
        {"matcher": group.matcher, "hooks": [_wrap_in_guard(hook) for hook in group.hooks]}
        for file in files
        for group in file.settings.hooks.pre_tool_use
    ]


def pre_tool_hooks(files: Iterable[SettingsFile]) -> Iterator[tuple[SettingsFile, HookDefinition]]:
    """Yield each `PreToolUse` hook, with the file that defines it."""
    for file in files:
        for group in file.settings.hooks.pre_tool_use:
            yield from ((file, hook) for hook in group.hooks)


def _wrap_in_guard(hook: HookDefinition) -> dict[str, Any]:
    fields = hook.model_dump(mode="json", exclude_defaults=True, by_alias=True)
    if hook.type != "command":
        return fields
    if hook.args is not None:
        return fields | {"command": GUARD[0], "args": [*GUARD[1:], hook.command, *hook.args]}
    return fields | {"command": shlex.join([*GUARD, "/bin/sh", "-c", hook.command])}
