"""Gemini's home for one attempt.

Gemini has no flags for settings or a system prompt, and the user's own allow rules, hooks and
servers could widen a step's permissions. So it gets a new home, which links to the user's login
and conversations, and keeps a few of the user's settings.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.gemini.billing import choose_login, why_not_logged_in
from relay_harness.providers.gemini.permissions import withheld
from relay_host.files import parse_jsonc
from relay_proto.runs.failures import FailureCode, StepFailureError
from relay_proto.runs.flow import Billing

COMMAND = "relay-prompt"
"""What follows a custom command reaches the model as it is. Otherwise `@name` inlines a file."""
SELECTED_LOGIN = "security.auth.selectedType"
OVERAGE = "billing.overageStrategy"
LINKED = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", "installation_id")
KEPT_SETTINGS = (
    *("model", "modelConfigs", "privacy", "telemetry", "general.sessionRetention"),
    *("billing.vertexAi", "security.auth.enforcedType", "security.environmentVariableRedaction"),
    *("context.fileFiltering", "context.importFormat", "context.memoryBoundaryMarkers"),
    *("tools.sandboxAllowedPaths", "tools.sandboxNetworkAccess"),
)
FIXED_SETTINGS = {
    "general.plan.enabled": False,  # The model may enter plan mode, and leaves it with every right.
    "general.enableAutoUpdate": False,
    "experimental.enableAgents": False,  # Those of a project, which can start servers.
    "ui.showCompatibilityWarnings": False,
    "advanced.ignoreLocalEnv": True,
    OVERAGE: "never",
}
FIXED_VARIABLES = {
    "GEMINI_CLI_NO_RELAUNCH": "true",
    "GEMINI_CLI_AUTH_OVERRIDE": "",
    "NO_BROWSER": "true",  # Or it asks whether to sign in, and takes the prompt for the answer.
}
TRUST_VARIABLE = "GEMINI_CLI_TRUST_WORKSPACE"
"""Gemini reads settings before flags. So with this `false` and `--skip-trust`, it works in the
folder, but has not loaded the folder's settings, hooks or servers."""
UNLESS_SET = {"GEMINI_SYSTEM_MD": "", "GEMINI_WRITE_SYSTEM_MD": ""}
"""A project's `.gemini/.env` must not set these either."""
SANDBOX_VARIABLE = "GEMINI_SANDBOX"
NO_SANDBOX = {SANDBOX_VARIABLE: "false"}
"""Under a `permission_mode`, Gemini's sandbox is never started. See `confinement.py`."""


def user_folder(cwd: Path, env: Mapping[str, str]) -> Path:
    return cwd / (env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home()) / ".gemini"


def read_json(path: Path) -> Any:
    return read(path, parse_jsonc)


def setting(tree: Any, dotted_name: str) -> Any:
    for key in dotted_name.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def read_settings(folder: Path) -> dict[str, Any]:
    """Those that matter here, by their dotted names."""
    tree = read_json(folder / "settings.json")
    found = {name: setting(tree, name) for name in (*KEPT_SETTINGS, SELECTED_LOGIN)}
    return {name: value for name, value in found.items() if value is not None}


def signed_in(user: Path, env: Mapping[str, str], billing: Billing) -> dict[str, Any]:
    """The user's settings, with the login that the billing calls for."""
    settings = read_settings(user)
    login = choose_login(settings.get(SELECTED_LOGIN), env, billing)
    if why := why_not_logged_in(login, user, env):
        raise StepFailureError(why, FailureCode.AUTHENTICATION)
    return settings | {SELECTED_LOGIN: login}


@contextmanager
def setting_up() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StepFailureError(
            f"Cannot set up Gemini's home: {error}. "
            "Check the permissions and the free space on the spawner's host."
        ) from None


def furnish(
    home: Path, user: Path, request: InvocationRequest, settings: dict[str, Any], policy: str
) -> None:
    files = {
        "settings.json": json.dumps(overlay({}, settings | FIXED_SETTINGS)),
        "policies/relay.toml": policy,
        # A message that began with the command would be left out of a resumed conversation.
        f"commands/{COMMAND}.toml": 'prompt = "The user\'s message follows."',
        "GEMINI.md": f"{read(user / 'GEMINI.md', str)}\n\n{_instructions(request)}",
    }
    folder = home / ".gemini"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", "replace")
    (user / "tmp").mkdir(parents=True, exist_ok=True)
    # Instructions under other names, and those that the user's own import.
    notes = [path.name for path in user.glob("*.md") if path.name not in files]
    for name in (*LINKED, ".env", "tmp", *notes):
        if (user / name).exists():
            (folder / name).symlink_to(user / name)


def _instructions(request: InvocationRequest) -> str:
    parts = [request.system_prompt] if request.system_prompt else []
    if tools := withheld(request):
        but = f", except as allowed by {', '.join(request.tools)}" if request.tools else ""
        parts.append(
            f"Calls to {', '.join(tools)} will be denied{but}. "
            "Make one only if the task cannot be done without it."
        )
    return literally("\n\n".join(parts))


def literally(text: str) -> str:
    """For a `GEMINI.md`. Outside a code block, `@name` imports a file."""
    if "@" not in text:
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
    return f"{fence}\n{text}\n{fence}"


def overlay(tree: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Put `settings`, by their dotted names, into `tree`."""
    for name, value in settings.items():
        *parents, leaf = name.split(".")
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf] = value
    return tree


def read(path: Path, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return parse("")
    except (OSError, ValueError, TypeError) as error:
        raise StepFailureError(f"Cannot read Gemini's {path}: {error}. Mend that file.") from None
