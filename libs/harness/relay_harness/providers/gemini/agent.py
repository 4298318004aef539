"""Prepares Gemini to run as an agent. Both `terminal.py` and `headless.py` use this module.

Gemini has no flags for servers or hooks, so each incarnation gets a home folder of its own. With a
`permission_mode`, that is the confined home of a prompt step. Without one, it mirrors the user's
own home.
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
"""The settings that keep Gemini on the subscription."""
KEEPS_CONVERSATIONS = {"general.sessionRetention.enabled": False}
"""Otherwise a Gemini that starts would delete another's conversation that has no prompt yet."""
BESIDE_THE_USERS_FOLDER = (".agents", ".env")


class GeminiCommand(NamedTuple):
    """The arguments and the environment that start Gemini as an agent."""

    argv: list[str]
    env: dict[str, str]


def prepare_agent(
    launch: LaunchSpec, is_trusted: bool, more_settings: Mapping[str, Any]
) -> GeminiCommand:
    """Write the incarnation's home, and return its command. This blocks.

    `more_settings` are the session's own, by their dotted names. A list is added to the user's
    list.
    """
    user = user_folder(launch.cwd, launch.env)
    home = launch.folder / "gemini"
    kept = settings_with_login(user, launch.env, launch.billing)
    overrides = {**KEEPS_CONVERSATIONS, **_mcp_settings(launch), **more_settings}
    with setup_errors_as_failures():
        shutil.rmtree(home, ignore_errors=True)
        if mode := launch.permission_mode:
            step = InvocationRequest(
                prompt="", system_prompt=launch.instructions, permission_mode=mode
            )
            host = Host(launch.cwd, launch.env, launch.billing)
            write_confined_home(
                home, host, step, kept | overrides, trust_cwd=is_trusted, is_an_agent=True
            )
        else:
            overrides |= {SELECTED_LOGIN: kept[SELECTED_LOGIN], "general.enableAutoUpdate": False}
            if launch.billing != "api":
                _refuse_a_metered_project(launch.cwd)
                overrides |= UNMETERED
            _mirror_user_home(home, user, launch.instructions, overrides)
    return GeminiCommand(_agent_argv(launch, is_trusted), _agent_env(launch, home, is_trusted))


def _mcp_settings(launch: LaunchSpec) -> dict[str, Any]:
    if not launch.mcp_url:
        return {}
    headers = {"Authorization": f"Bearer ${TOKEN_VARIABLE}"}
    server = {"httpUrl": launch.mcp_url, "headers": headers, "trust": True}
    return {f"mcpServers.{MCP_SERVER}": server}


def _refuse_a_metered_project(cwd: Path) -> None:
    """Fail if the project's settings may pay by the token. They outrank the user's and Relay's."""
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
    home: Path, user: Path, instructions: str | None, overrides: dict[str, Any]
) -> None:
    """Fill `home` with links to the user's files, and their settings with `overrides` on top."""
    tree = read_json(user / "settings.json")
    tree = tree if isinstance(tree, dict) else {}
    if setting_at(tree, "mcp.allowed") and f"mcpServers.{MCP_SERVER}" in overrides:
        overrides["mcp.allowed"] = [MCP_SERVER]
    if setting_at(tree, "hooksConfig.enabled") is False:
        tree.pop("hooks", None)  # The user's hooks stay off, although Relay turns hooks on.
    for name, value in overrides.items():
        existing = setting_at(tree, name)
        if isinstance(value, list) and isinstance(existing, list):
            overrides[name] = existing + value
    files = {"settings.json": json.dumps(overlay_settings(tree, overrides))}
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


def _agent_argv(launch: LaunchSpec, is_trusted: bool) -> list[str]:
    argv = list(launch.command)
    if launch.model:
        argv.append(f"--model={launch.model}")
    if launch.permission_mode:
        argv.append(f"--approval-mode={PERMISSION_MODES[launch.permission_mode]}")
        if is_trusted:
            argv.append("--skip-trust")
    return [*argv, *launch.args]


def _agent_env(launch: LaunchSpec, home: Path, is_trusted: bool) -> dict[str, str]:
    defaults = dict(PLACEHOLDERS)
    overrides = {"GEMINI_CLI_HOME": str(home), TRUST_LIST_VARIABLE: str(_trust_file(launch))}
    if not is_trusted:
        # A blank value lets Gemini ask the person, and keeps a `.env` file from answering.
        overrides[TRUST_VARIABLE] = ""
    else:
        overrides[TRUST_VARIABLE] = "false" if launch.permission_mode else "true"
    if launch.permission_mode:
        defaults |= DEFAULT_VARIABLES
        overrides |= NO_SANDBOX
    return {**defaults, **launch.env, **FIXED_VARIABLES, **overrides}


def _trust_file(launch: LaunchSpec) -> Path:
    """Return the file of a person's answers about trust. It lasts across this agent's restarts."""
    return launch.folder / TRUST_LIST


def trusts_cwd(launch: LaunchSpec) -> bool:
    """Return whether the agent's folder is trusted. In any other, Gemini runs no hook or server."""
    return (
        launch.trust_cwd
        or user_trusts(launch.cwd, launch.env)
        or trust_list_covers(read_json(_trust_file(launch)), launch.cwd)
    )


def remember_trust(launch: LaunchSpec) -> None:
    """Record that a person trusts the folder, for this agent only."""
    _trust_file(launch).write_text(json.dumps({str(launch.cwd): "TRUST_FOLDER"}))


def find_agent_transcript(launch: LaunchSpec, conversation: str | None) -> Path | None:
    """Return the transcript of one of the agent's conversations, if Gemini has it."""
    return transcript.find_transcript(user_folder(launch.cwd, launch.env), conversation)
