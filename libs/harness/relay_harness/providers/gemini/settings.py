"""Reads Gemini's settings files, and its list of trusted folders.

A file holds a tree of nested objects. Relay addresses a setting by its dotted name, such as
`security.auth.selectedType`. `setup.py` and `agent.py` build Gemini's home from what is read here.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relay_harness.providers.gemini.billing import choose_login, login_problem
from relay_host.files import parse_jsonc
from relay_proto.fields import Billing
from relay_proto.runs.failures import FailureCode, StepFailureError

SELECTED_LOGIN = "security.auth.selectedType"
OVERAGE = "billing.overageStrategy"
KEPT_SETTINGS = (
    *("model", "modelConfigs", "privacy", "telemetry", "general.sessionRetention"),
    *("billing.vertexAi", "security.auth.enforcedType", "security.environmentVariableRedaction"),
    *("context.fileFiltering", "context.importFormat", "context.memoryBoundaryMarkers"),
    *("tools.sandboxAllowedPaths", "tools.sandboxNetworkAccess"),
)
"""The user's settings that a confined Gemini keeps."""
TRUST_VARIABLE = "GEMINI_CLI_TRUST_WORKSPACE"
"""Says whether Gemini trusts its folder.

Gemini reads settings before flags. So with this `false` and `--skip-trust`, it works in the folder,
but has not loaded the folder's settings, hooks or servers.
"""
SANDBOX_VARIABLE = "GEMINI_SANDBOX"


TRUST_LIST_VARIABLE = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"
TRUST_LIST = "trustedFolders.json"


def user_folder(cwd: Path, env: Mapping[str, str]) -> Path:
    """Return Gemini's folder for the user, which is ~/.gemini by default."""
    return cwd / (env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home()) / ".gemini"


def read_json(path: Path) -> Any:
    """Read a JSON file that may have comments."""
    return read_file(path, parse_jsonc)


def setting_at(tree: Any, dotted_name: str) -> Any:
    """Return the value of a setting in a tree, or None."""
    for key in dotted_name.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def read_settings(folder: Path) -> dict[str, Any]:
    """Return the kept settings and the selected login, by their dotted names."""
    tree = read_json(folder / "settings.json")
    found = {name: setting_at(tree, name) for name in (*KEPT_SETTINGS, SELECTED_LOGIN)}
    return {name: value for name, value in found.items() if value is not None}


def settings_with_login(user: Path, env: Mapping[str, str], billing: Billing) -> dict[str, Any]:
    """Return the kept settings, with the login that the billing calls for.

    Raise `StepFailureError` if that login is sure to be missing.
    """
    settings = read_settings(user)
    login = choose_login(settings.get(SELECTED_LOGIN), env, billing)
    if why := login_problem(login, user, env):
        raise StepFailureError(why, FailureCode.AUTHENTICATION)
    return settings | {SELECTED_LOGIN: login}


def overlay_settings(tree: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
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


def read_file(path: Path, parse: Callable[[str], Any]) -> Any:
    """Read and parse a file. A missing file counts as empty, and a broken one fails the step."""
    try:
        return parse(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return parse("")
    except (OSError, ValueError, TypeError) as error:
        raise StepFailureError(f"Cannot read Gemini's {path}: {error}. Mend that file.") from None


def user_trusts(folder: Path, env: Mapping[str, str]) -> bool:
    """Return whether the user has told Gemini to trust `folder`."""
    if env.get(TRUST_VARIABLE) == "true":
        return True
    user = user_folder(folder, env)
    if setting_at(read_json(user / "settings.json"), "security.folderTrust.enabled") is False:
        return True
    trust_list = Path(env.get(TRUST_LIST_VARIABLE) or user / TRUST_LIST)
    return trust_list_covers(read_json(trust_list), folder)


def trust_list_covers(rules: object, cwd: Path) -> bool:
    """Return whether a trust list trusts `cwd`. As in Gemini, the longest matching rule wins."""
    levels = rules if isinstance(rules, Mapping) else {}
    for path in sorted(levels, key=len, reverse=True):
        folder = Path(path).parent if levels[path] == "TRUST_PARENT" else Path(path)
        if cwd.resolve().is_relative_to(folder.resolve()):
            return levels[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
