"""Gemini's home for one life of an agent, since Gemini has no flags for servers or hooks.

With a `permission_mode`, it is the home of a prompt step. With none, it mirrors the user's own.
"""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.gemini import transcript
from relay_harness.providers.gemini.billing import GOOGLE_LOGIN, PLACEHOLDERS
from relay_harness.providers.gemini.permissions import PERMISSION_MODES
from relay_harness.providers.gemini.settings import (
    OVERAGE,
    SELECTED_LOGIN,
    TRUST_LIST,
    TRUST_LIST_VARIABLE,
    TRUST_VARIABLE,
    overlay_settings,
    read_file,
    read_json,
    setting_at,
    settings_with_login,
    trust_list_covers,
    user_folder,
    user_trusts,
)
from relay_harness.providers.gemini.setup import (
    DEFAULT_VARIABLES,
    FIXED_VARIABLES,
    NO_SANDBOX,
    escape_imports,
    setup_errors_as_failures,
    write_confined_home,
)
from relay_harness.sessions.launch import MCP_SERVER, TOKEN_VARIABLE, LaunchSpec
from relay_proto.runs.failures import FailureCode, StepFailureError

UNMETERED = {SELECTED_LOGIN: GOOGLE_LOGIN, OVERAGE: "never"}
KEEPS_CONVERSATIONS = {"general.sessionRetention.enabled": False}
"""Or one that starts would delete the conversation of another that has had no prompt yet."""
BESIDE_THE_USERS_FOLDER = (".agents", ".env")


class GeminiCommand(NamedTuple):
    argv: list[str]
    env: dict[str, str]


def prepare_agent(
    launch: LaunchSpec, is_trusted: bool, more_settings: Mapping[str, Any]
) -> GeminiCommand:
    """`more_settings` go by their dotted names. A list is added to the user's own."""
    user, home = user_folder(launch.cwd, launch.env), launch.folder / "gemini"
    kept = settings_with_login(user, launch.env, launch.billing)
    ours = {**KEEPS_CONVERSATIONS, **_mcp_settings(launch), **more_settings}
    with setup_errors_as_failures():
        shutil.rmtree(home, ignore_errors=True)
        if mode := launch.permission_mode:
            step = InvocationRequest(
                prompt="", system_prompt=launch.instructions, permission_mode=mode
            )
            host = Host(launch.cwd, launch.env, launch.billing)
            write_confined_home(
                home, host, step, kept | ours, trust_cwd=is_trusted, is_an_agent=True
            )
        else:
            ours |= {SELECTED_LOGIN: kept[SELECTED_LOGIN], "general.enableAutoUpdate": False}
            if launch.billing != "api":
                _refuse_a_metered_project(launch.cwd)
                ours |= UNMETERED
            _mirror_user_home(home, user, launch.instructions, ours)
    return GeminiCommand(_argv(launch, is_trusted), _env(launch, home, is_trusted))


def _mcp_settings(launch: LaunchSpec) -> dict[str, Any]:
    if not launch.mcp_url:
        return {}
    headers = {"Authorization": f"Bearer ${TOKEN_VARIABLE}"}
    server = {"httpUrl": launch.mcp_url, "headers": headers, "trust": True}
    return {f"mcpServers.{MCP_SERVER}": server}


def _refuse_a_metered_project(cwd: Path) -> None:
    """A project's settings beat the user's, and so Relay's."""
    path = cwd / ".gemini/settings.json"
    tree = read_json(path)
    for name, unmetered in UNMETERED.items():
        if (value := setting_at(tree, name)) not in (None, unmetered):
            raise StepFailureError(
                f"{path} sets {name} to {value!r}, which may be billed by the token. Remove that, "
                "or give the agent a `permission_mode`, which ignores the file, or billing='api'.",
                FailureCode.AUTHENTICATION,
            )


def _mirror_user_home(
    home: Path, user: Path, instructions: str | None, ours: dict[str, Any]
) -> None:
    tree = read_json(user / "settings.json")
    tree = tree if isinstance(tree, dict) else {}
    if setting_at(tree, "mcp.allowed") and f"mcpServers.{MCP_SERVER}" in ours:
        ours["mcp.allowed"] = [MCP_SERVER]
    if setting_at(tree, "hooksConfig.enabled") is False:
        tree.pop("hooks", None)  # They stay off, even where Relay needs hooks of its own.
    for name, value in ours.items():
        if isinstance(value, list) and isinstance(own := setting_at(tree, name), list):
            ours[name] = own + value
    files = {"settings.json": json.dumps(overlay_settings(tree, ours))}
    if instructions:
        files["GEMINI.md"] = (
            f"{read_file(user / 'GEMINI.md', str)}\n\n{escape_imports(instructions)}"
        )
    folder = home / ".gemini"
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", "replace")
    (user / "tmp").mkdir(parents=True, exist_ok=True)
    for entry in user.iterdir():
        if entry.name not in files:
            (folder / entry.name).symlink_to(entry)
    for name in BESIDE_THE_USERS_FOLDER:
        if (user.parent / name).exists():
            (home / name).symlink_to(user.parent / name)


def _argv(launch: LaunchSpec, is_trusted: bool) -> list[str]:
    argv = [*launch.command, *([f"--model={launch.model}"] if launch.model else [])]
    if mode := launch.permission_mode:
        argv += [
            f"--approval-mode={PERMISSION_MODES[mode]}",
            *(["--skip-trust"] if is_trusted else []),
        ]
    return [*argv, *launch.args]


def _env(launch: LaunchSpec, home: Path, is_trusted: bool) -> dict[str, str]:
    ours = {"GEMINI_CLI_HOME": str(home), TRUST_LIST_VARIABLE: str(_trust_file(launch))}
    # Blank, it lets Gemini ask, and no `.env` file can answer.
    ours[TRUST_VARIABLE] = "" if not is_trusted else "false" if launch.permission_mode else "true"
    if launch.permission_mode:
        ours |= NO_SANDBOX
    unless_set = PLACEHOLDERS | (DEFAULT_VARIABLES if launch.permission_mode else {})
    return {**unless_set, **launch.env, **FIXED_VARIABLES, **ours}


def _trust_file(launch: LaunchSpec) -> Path:
    """What a person has told this agent. It holds after a restart, and for no other agent."""
    return launch.folder / TRUST_LIST


def trusts_cwd(launch: LaunchSpec) -> bool:
    return (
        launch.trust_cwd
        or user_trusts(launch.cwd, launch.env)
        or trust_list_covers(read_json(_trust_file(launch)), launch.cwd)
    )


def remember_trust(launch: LaunchSpec) -> None:
    _trust_file(launch).write_text(json.dumps({str(launch.cwd): "TRUST_FOLDER"}))


def find_agent_transcript(launch: LaunchSpec, conversation: str | None) -> Path | None:
    return transcript.find_transcript(user_folder(launch.cwd, launch.env), conversation)
