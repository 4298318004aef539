"""Writes the home folder of a Gemini that runs under a `permission_mode`.

Gemini has no flags for settings or a system prompt, and the user's and the project's settings could
start programs and allow tools. So Gemini gets a new home, which links to the user's login and
conversations. Only the settings that restrict or instruct are copied into it.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.checkout import GitCheckout
from relay_harness.providers.gemini.permissions import (
    SHELL,
    PolicyRule,
    may_run_commands,
    policy_file,
    withheld_tools,
)
from relay_harness.providers.gemini.settings import (
    OVERAGE,
    SANDBOX_VARIABLE,
    overlay_settings,
    read_file,
    read_json,
    setting_at,
    user_folder,
    user_trusts,
)
from relay_proto.runs.failures import FailureCode, StepFailureError

PROJECT_SETTINGS = ".gemini/settings.json"
SWITCHES = (
    *("security.disableYoloMode", "security.toolSandboxing"),
    "security.environmentVariableRedaction.enabled",
    *("context.fileFiltering.respectGitIgnore", "context.fileFiltering.respectGeminiIgnore"),
)
"""Settings that restrict. Each is on if any file turns it on."""
LISTS = (
    *("tools.exclude", "context.fileName", "context.fileFiltering.customIgnoreFilePaths"),
    "security.environmentVariableRedaction.blocked",
)
"""Settings whose entries are joined from all files."""
_SANDBOX_IN_A_FILE = re.compile(
    rf"""^\s*(?:export\s+)?{SANDBOX_VARIABLE}\s*=[ "']*([\w-]+)""", re.M
)


PROMPT_COMMAND = "relay-prompt"
"""A custom command. Text that follows one is sent as it is, with no `@name` inlined."""
LINKED_FILES = (
    "oauth_creds.json",
    "google_accounts.json",
    "gemini-credentials.json",
    "installation_id",
)
FIXED_SETTINGS = {
    "general.plan.enabled": False,  # The model may enter plan mode, and leaves it with every right.
    "general.enableAutoUpdate": False,
    "experimental.enableAgents": False,  # A project's subagents can start servers.
    "ui.showCompatibilityWarnings": False,
    "advanced.ignoreLocalEnv": True,
    OVERAGE: "never",
}
FIXED_VARIABLES = {
    "GEMINI_CLI_NO_RELAUNCH": "true",
    "GEMINI_CLI_AUTH_OVERRIDE": "",
    "NO_BROWSER": "true",  # Or it asks whether to sign in, and takes the prompt for the answer.
}
DEFAULT_VARIABLES = {"GEMINI_SYSTEM_MD": "", "GEMINI_WRITE_SYSTEM_MD": ""}
"""Blank unless the user sets them, so that a project's `.gemini/.env` cannot."""
NO_SANDBOX = {SANDBOX_VARIABLE: "false"}
"""Under a `permission_mode`, Gemini's own sandbox is never started."""


def write_confined_home(
    home: Path,
    host: Host,
    request: InvocationRequest,
    settings: Mapping[str, Any],
    *,
    trust_cwd: bool = False,
    is_an_agent: bool = False,
) -> None:
    """Write `home` for the request's mode and tools, with `settings` by their dotted names."""
    user = user_folder(host.cwd, host.env)
    checkout = GitCheckout.around(host.cwd)
    user_tree = read_json(user / "settings.json")
    trees = [
        user_tree,
        *(read_json(folder / PROJECT_SETTINGS) for folder in checkout.settings_folders),
    ]
    _refuse_to_leave_the_sandbox(trees, request, host)

    kept: dict[str, Any] = {
        name: True for name in SWITCHES if any(setting_at(tree, name) is True for tree in trees)
    }
    kept |= {name: entries for name in LISTS if (entries := _joined_lists(trees, name))}
    if names := kept.get("context.fileName"):
        # GEMINI.md must stay on the list, since it holds the step's system prompt.
        kept["context.fileName"] = [*dict.fromkeys([*names, "GEMINI.md"])]
    if (core := _core_tools(trees)) is not None:
        kept["tools.core"] = core
    if request.permission_mode == "full" and (allowed := _joined_lists(trees, "tools.allowed")):
        # This list restricts too: once it names one command, all the others are forbidden.
        kept["tools.allowed"] = allowed

    if hooks := before_tool_hooks(host, trust_cwd=trust_cwd):
        kept["hooks.BeforeTool"] = hooks
        kept["hooksConfig.disabled"] = _joined_lists([user_tree], "hooksConfig.disabled")

    rules = policy_file(request, _user_rules(user, trees, host), core=core, is_an_agent=is_an_agent)
    _write_home(home, user, request, {**settings, **kept}, rules)


def before_tool_hooks(host: Host, *, trust_cwd: bool) -> list[Any]:
    """Return the hooks that can refuse a call: the user's, and those of a trusted project."""
    user = user_folder(host.cwd, host.env)
    checkout = GitCheckout.around(host.cwd)
    files = [user / "settings.json"]
    if setting_at(read_json(files[0]), "hooksConfig.enabled") is False:
        return []
    folders = (checkout.cwd, checkout.in_main(checkout.cwd))
    if trust_cwd or any(user_trusts(folder, host.env) for folder in folders):
        files.append(checkout.cwd / PROJECT_SETTINGS)
    trees = map(read_json, dict.fromkeys(files))
    return [group for tree in trees for group in _list_at(tree, "hooks.BeforeTool")]


def _user_rules(user: Path, trees: Sequence[Any], host: Host) -> Iterator[PolicyRule]:
    """Yield the rules of the policy files, and one for each tool that the settings ask about."""
    named = [*_joined_lists(trees, "policyPaths"), *_joined_lists(trees, "adminPolicyPaths")]
    places = [user.parent / name[2:] if name[:2] == "~/" else host.cwd / name for name in named]
    for place in (user / "policies", *places):
        for file in sorted(place.glob("*.toml")) if place.is_dir() else [place]:
            yield from read_file(
                file, lambda text: [dict(rule) for rule in tomllib.loads(text).get("rule", ())]
            )
    for tool in _joined_lists(trees, "tools.confirmationRequired"):
        yield {"toolName": SHELL if tool == "ShellTool" else tool, "decision": "ask_user"}


def _core_tools(trees: Sequence[Any]) -> list[str] | None:
    """Return the only tools that Gemini may have, or None for all. A file can only remove some."""
    lists = [
        _joined_lists([tree], "tools.core")
        for tree in trees
        if setting_at(tree, "tools.core") is not None
    ]
    if not lists:
        return None
    return [
        tool
        for tool in _joined_lists(trees, "tools.core")
        if all(tool in tools or tool.partition("(")[0] in tools for tools in lists)
    ]


def _refuse_to_leave_the_sandbox(
    trees: Sequence[Any], request: InvocationRequest, host: Host
) -> None:
    """Fail if the step may run commands that the user wants inside Gemini's own sandbox."""
    if may_run_commands(request) and (source := _sandbox_source(trees, host)):
        raise StepFailureError(
            f"{source} turns on Gemini's sandbox, and Relay does not start that sandbox. Allow no "
            f"commands here, or set {SANDBOX_VARIABLE}=false in `env` to run them outside it.",
            FailureCode.PERMISSION_DENIED,
        )


def _sandbox_source(trees: Sequence[Any], host: Host) -> str | None:
    """Return the variable or setting that turns the sandbox on. The environment outranks files."""
    if value := host.env.get(SANDBOX_VARIABLE, "").strip():
        return SANDBOX_VARIABLE if _is_on(value) else None
    folders = (
        user_folder(host.cwd, host.env).parent,
        *GitCheckout.around(host.cwd).settings_folders,
    )
    for file in (folder / name for folder in folders for name in (".gemini/.env", ".env")):
        with suppress(OSError):  # Gemini cannot read it either.
            text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
            if any(map(_is_on, _SANDBOX_IN_A_FILE.findall(text))):
                return f"{SANDBOX_VARIABLE} in {file}"
    for sandbox in (setting_at(tree, "tools.sandbox") for tree in trees):
        is_enabled = sandbox.get("enabled") if isinstance(sandbox, dict) else sandbox
        if is_enabled:
            return "The setting `tools.sandbox`"
    return None


def _is_on(value: str) -> bool:
    return value.lower() not in ("0", "false")


def _joined_lists(trees: Sequence[Any], name: str) -> list[str]:
    entries = (entry for tree in trees for entry in _list_at(tree, name))
    return list(dict.fromkeys(entry for entry in entries if isinstance(entry, str)))


def _list_at(tree: Any, name: str) -> list[Any]:
    value = setting_at(tree, name)
    if isinstance(value, list):
        return value
    return [value] if value else []


@contextmanager
def setup_errors_as_failures() -> Iterator[None]:
    """Turn an `OSError` in the block into a failure of the step or the agent."""
    try:
        yield
    except OSError as error:
        raise StepFailureError(
            f"Cannot set up Gemini's home: {error}. "
            "Check the permissions and the free space on the spawner's host."
        ) from None


def _write_home(
    home: Path, user: Path, request: InvocationRequest, settings: dict[str, Any], policy: str
) -> None:
    files = {
        "settings.json": json.dumps(overlay_settings({}, settings | FIXED_SETTINGS)),
        "policies/relay.toml": policy,
        # A message that began with the command would be left out of a resumed conversation.
        f"commands/{PROMPT_COMMAND}.toml": 'prompt = "The user\'s message follows."',
        "GEMINI.md": f"{read_file(user / 'GEMINI.md', str)}\n\n{_instructions(request)}",
    }
    folder = home / ".gemini"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", "replace")
    (user / "tmp").mkdir(parents=True, exist_ok=True)
    # These are instruction files under other names, and files that the user's GEMINI.md imports.
    notes = [path.name for path in user.glob("*.md") if path.name not in files]
    for name in (*LINKED_FILES, ".env", "tmp", *notes):
        if (user / name).exists():
            (folder / name).symlink_to(user / name)


def _instructions(request: InvocationRequest) -> str:
    """Return the step's system prompt, with a note of the tools that will be denied."""
    parts = [request.system_prompt] if request.system_prompt else []
    if tools := withheld_tools(request):
        exceptions = f", except as allowed by {', '.join(request.tools)}" if request.tools else ""
        parts.append(
            f"Calls to {', '.join(tools)} will be denied{exceptions}. "
            "Make one only if the task cannot be done without it."
        )
    return escape_imports("\n\n".join(parts))


def escape_imports(text: str) -> str:
    """Fence text for a `GEMINI.md`, where `@name` outside a code block imports a file."""
    if "@" not in text:
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
    return f"{fence}\n{text}\n{fence}"
