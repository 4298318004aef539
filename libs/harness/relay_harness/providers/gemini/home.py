"""Gemini's home for one attempt.

Gemini has no flags for settings or a system prompt, and the user's own allow rules, hooks and
servers could widen a step's permissions. So it gets a new home, which links to the user's login
and conversations, and keeps a few of the user's settings.
"""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relay_harness.providers.base import InvocationRequest
from relay_harness.providers.gemini.policy import policy, withheld
from relay_proto.failures import StepFailureError

COMMAND = "relay-prompt"
"""What follows a custom command reaches the model as it is. Otherwise `@name` inlines a file."""
SELECTED_LOGIN = "security.auth.selectedType"
LINKED = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", "installation_id")
KEPT_SETTINGS = (
    *("model", "modelConfigs", "context.fileName", "context.fileFiltering", "privacy", "telemetry"),
    *("general.sessionRetention", "billing.vertexAi", "tools.exclude"),
    *("security.disableYoloMode", "security.auth.enforcedType"),
    "security.environmentVariableRedaction",
)
FIXED_SETTINGS = {
    "general.plan.enabled": False,  # The model may enter plan mode, and leaves it with every right.
    "general.enableAutoUpdate": False,
    "experimental.enableAgents": False,  # Those of a project, which can start servers.
    "ui.showCompatibilityWarnings": False,
    "advanced.ignoreLocalEnv": True,
    "billing.overageStrategy": "never",
}


def user_folder(cwd: Path, env: Mapping[str, str]) -> Path:
    return cwd / (env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home()) / ".gemini"


def read_settings(folder: Path) -> dict[str, Any]:
    """Those that matter here, by their dotted names."""
    tree = _read(folder / "settings.json", lambda text: json.loads(_without_comments(text) or "{}"))
    found = {}
    for name in (*KEPT_SETTINGS, SELECTED_LOGIN):
        value = tree
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            found[name] = value
    return found


def furnish(home: Path, user: Path, request: InvocationRequest, settings: dict[str, Any]) -> None:
    users_rules = [
        rule
        for path in sorted(user.glob("policies/*.toml"))
        for rule in _read(path, lambda text: [dict(r) for r in tomllib.loads(text).get("rule", ())])
    ]
    files = {
        "settings.json": json.dumps(_nested(settings | FIXED_SETTINGS)),
        "policies/relay.toml": policy(request, users_rules),
        # A message that began with the command would be left out of a resumed conversation.
        f"commands/{COMMAND}.toml": 'prompt = "The user\'s message follows."',
        "GEMINI.md": _instructions(request),
    }
    folder = home / ".gemini"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", "replace")
    (user / "tmp").mkdir(parents=True, exist_ok=True)
    for name in (*LINKED, ".env", "tmp"):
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
    text = "\n\n".join(parts)
    if "@" not in text:
        return text
    # Outside a code block, `@name` imports a file.
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
    return f"{fence}\n{text}\n{fence}"


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in settings.items():
        *parents, leaf = name.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    return tree


def _without_comments(text: str) -> str:
    return re.sub(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', r"\1", text, flags=re.S).strip()


def _read(path: Path, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return parse("")
    except (OSError, ValueError, TypeError) as error:
        raise StepFailureError(f"Cannot read Gemini's {path}: {error}. Mend that file.") from None
