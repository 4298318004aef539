"""Gemini's home under a `permission_mode`, with what the user and the project forbid.

A project's settings are not loaded, since they could start programs and allow tools. The parts that
restrict or instruct are copied from them, and from the user's own.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.checkout import Checkout
from relay_harness.providers.gemini.permissions import SHELL, Rule, may_run_commands, policy
from relay_harness.providers.gemini.settings import (
    SANDBOX_VARIABLE,
    TRUST_VARIABLE,
    furnish,
    read,
    read_json,
    setting,
    user_folder,
)
from relay_proto.runs.failures import FailureCode, StepFailureError

PROJECT_SETTINGS = ".gemini/settings.json"
TRUST_LIST_VARIABLE, TRUST_LIST = "GEMINI_CLI_TRUSTED_FOLDERS_PATH", "trustedFolders.json"
SWITCHES = (
    *("security.disableYoloMode", "security.toolSandboxing"),
    "security.environmentVariableRedaction.enabled",
    *("context.fileFiltering.respectGitIgnore", "context.fileFiltering.respectGeminiIgnore"),
)
"""Each restricts, and is on if any file turns it on."""
LISTS = (
    *("tools.exclude", "context.fileName", "context.fileFiltering.customIgnoreFilePaths"),
    "security.environmentVariableRedaction.blocked",
)
"""The entries of all files are joined."""
_SANDBOX_IN_A_FILE = re.compile(
    rf"""^\s*(?:export\s+)?{SANDBOX_VARIABLE}\s*=[ "']*([\w-]+)""", re.M
)


def confine(
    home: Path,
    host: Host,
    request: InvocationRequest,
    settings: Mapping[str, Any],
    *,
    trust_cwd: bool = False,
    is_an_agent: bool = False,
) -> None:
    """Set up `home`. `settings` go by their dotted names."""
    user, checkout = user_folder(host.cwd, host.env), Checkout.around(host.cwd)
    own = read_json(user / "settings.json")
    trees = [own, *(read_json(folder / PROJECT_SETTINGS) for folder in checkout.settings_folders)]
    _refuse_to_leave_the_sandbox(trees, request, host)

    kept: dict[str, Any] = {n: True for n in SWITCHES if any(setting(t, n) is True for t in trees)}
    kept |= {name: entries for name in LISTS if (entries := _joined(trees, name))}
    if names := kept.get("context.fileName"):
        kept["context.fileName"] = [*dict.fromkeys([*names, "GEMINI.md"])]  # The system prompt.
    if (core := _core_tools(trees)) is not None:
        kept["tools.core"] = core
    if request.permission_mode == "full" and (allowed := _joined(trees, "tools.allowed")):
        kept["tools.allowed"] = allowed  # One command in it forbids all the others.

    if hooks := guards(host, trust_cwd=trust_cwd):
        kept["hooks.BeforeTool"] = hooks
        kept["hooksConfig.disabled"] = _joined([own], "hooksConfig.disabled")

    rules = policy(request, _rules(user, trees, host), core=core, is_an_agent=is_an_agent)
    furnish(home, user, request, {**settings, **kept}, rules)


def guards(host: Host, *, trust_cwd: bool) -> list[Any]:
    """The hooks that can refuse a call: the user's, and those of a project that they trust."""
    user, checkout = user_folder(host.cwd, host.env), Checkout.around(host.cwd)
    files = [user / "settings.json"]
    if setting(read_json(files[0]), "hooksConfig.enabled") is False:
        return []
    folders = (checkout.cwd, checkout.in_main(checkout.cwd))
    if trust_cwd or any(trusts(folder, host.env) for folder in folders):
        files.append(checkout.cwd / PROJECT_SETTINGS)
    trees = map(read_json, dict.fromkeys(files))
    return [group for tree in trees for group in _list(tree, "hooks.BeforeTool")]


def trusts(folder: Path, env: Mapping[str, str]) -> bool:
    """Whether the user has told Gemini to trust `folder`."""
    user = user_folder(folder, env)
    return (
        env.get(TRUST_VARIABLE) == "true"
        or setting(read_json(user / "settings.json"), "security.folderTrust.enabled") is False
        or covers(read_json(Path(env.get(TRUST_LIST_VARIABLE) or user / TRUST_LIST)), folder)
    )


def covers(rules: object, cwd: Path) -> bool:
    """As in Gemini, the longest rule that applies decides."""
    levels = rules if isinstance(rules, Mapping) else {}
    for path in sorted(levels, key=len, reverse=True):
        folder = Path(path).parent if levels[path] == "TRUST_PARENT" else Path(path)
        if cwd.resolve().is_relative_to(folder.resolve()):
            return levels[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def _rules(user: Path, trees: Sequence[Any], host: Host) -> Iterator[Rule]:
    """Those of the policy files, and one for each tool that the settings ask about."""
    named = [*_joined(trees, "policyPaths"), *_joined(trees, "adminPolicyPaths")]
    places = [user.parent / name[2:] if name[:2] == "~/" else host.cwd / name for name in named]
    for place in (user / "policies", *places):
        for file in sorted(place.glob("*.toml")) if place.is_dir() else [place]:
            yield from read(
                file, lambda text: [dict(r) for r in tomllib.loads(text).get("rule", ())]
            )
    for tool in _joined(trees, "tools.confirmationRequired"):
        yield {"toolName": SHELL if tool == "ShellTool" else tool, "decision": "ask_user"}


def _core_tools(trees: Sequence[Any]) -> list[str] | None:
    """The only tools that Gemini may have, or None for all. Each file can only take away."""
    lists = [_joined([t], "tools.core") for t in trees if setting(t, "tools.core") is not None]
    if not lists:
        return None
    return [
        tool
        for tool in _joined(trees, "tools.core")
        if all(tool in each or tool.partition("(")[0] in each for each in lists)
    ]


def _refuse_to_leave_the_sandbox(
    trees: Sequence[Any], request: InvocationRequest, host: Host
) -> None:
    if may_run_commands(request) and (source := _what_asks_for_a_sandbox(trees, host)):
        raise StepFailureError(
            f"{source} turns on Gemini's sandbox, and Relay does not start that sandbox. Allow no "
            f"commands here, or set {SANDBOX_VARIABLE}=false in `env` to run them outside it.",
            FailureCode.PERMISSION_DENIED,
        )


def _what_asks_for_a_sandbox(trees: Sequence[Any], host: Host) -> str | None:
    """Name the variable or the setting that turns it on. The environment outranks every file."""
    if value := host.env.get(SANDBOX_VARIABLE, "").strip():
        return SANDBOX_VARIABLE if _is_on(value) else None
    folders = (user_folder(host.cwd, host.env).parent, *Checkout.around(host.cwd).settings_folders)
    for file in (folder / name for folder in folders for name in (".gemini/.env", ".env")):
        with suppress(OSError):  # Gemini cannot read it either.
            text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
            if any(map(_is_on, _SANDBOX_IN_A_FILE.findall(text))):
                return f"{SANDBOX_VARIABLE} in {file}"
    for sandbox in (setting(tree, "tools.sandbox") for tree in trees):
        if sandbox.get("enabled") if isinstance(sandbox, dict) else sandbox:
            return "The setting `tools.sandbox`"
    return None


def _is_on(value: str) -> bool:
    return value.lower() not in ("0", "false")


def _joined(trees: Sequence[Any], name: str) -> list[str]:
    entries = (entry for tree in trees for entry in _list(tree, name))
    return list(dict.fromkeys(entry for entry in entries if isinstance(entry, str)))


def _list(tree: Any, name: str) -> list[Any]:
    value = setting(tree, name)
    return value if isinstance(value, list) else [value] if value else []
