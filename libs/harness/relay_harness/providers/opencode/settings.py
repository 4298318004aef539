"""Finds what OpenCode would load from the working directory and the folders above it.

Under a `permission_mode`, OpenCode is told to ignore the project's config. `permissions.py` hands
back the parts that restrict or instruct.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from relay_harness.providers.base import Host
from relay_harness.providers.checkout import GitCheckout
from relay_host.files import parse_jsonc
from relay_proto.model import Model
from relay_proto.runs.failures import StepFailureError

CONFIGS = ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc")
_NO_CLAUDE_MD = ("OPENCODE_DISABLE_CLAUDE_CODE", "OPENCODE_DISABLE_CLAUDE_CODE_PROMPT")
_PLUGIN_KEY = re.compile(r'"plugins?"(?!\s*:\s*\[\s*\])')
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


@dataclass(frozen=True)
class ProjectFiles:
    """The files of a project that bear on OpenCode."""

    folders: list[Path]
    """The folders from the working directory up to the repository's root."""
    instructions: list[Path]
    """Files such as AGENTS.md. OpenCode drops them when told to ignore the project's config."""
    configs: list[Path]
    """The config files. In a worktree these include the main checkout's, which may be untracked."""
    plugins: list[Path]
    """Plugins, which OpenCode runs even when told to ignore the config, and with `--pure`."""


def read_project(host: Host) -> ProjectFiles:
    """Find the project's files for a working directory."""
    checkout = GitCheckout.around(host.cwd)
    folders = checkout.folders[::-1]
    if not (checkout.root / ".git").exists():
        folders += checkout.cwd.parents
    home = Path(host.env.get("HOME") or Path.home()).resolve()
    plugins = [file for folder in folders if folder != home for file in _plugins_in(folder)]
    with_main = dict.fromkeys([*folders, *checkout.settings_folders])
    configs = [folder / name for folder in with_main for name in CONFIGS]
    return ProjectFiles(
        folders, _instruction_files(folders, host), [*filter(Path.is_file, configs)], plugins
    )


def read_restrictions(config: Path) -> dict[str, Any]:
    """Return the keys of a project's config that restrict or instruct, for `plugins/config.js`."""
    try:
        whole = parse_jsonc(config.read_text("utf-8-sig"))
        return _ConfigRestrictions.model_validate(whole).model_dump(exclude_none=True)
    except (OSError, ValueError) as error:
        why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise StepFailureError(
            f"Cannot read the permissions in {config}: {why}. Mend that file."
        ) from None


class _AgentRestrictions(Model):
    permission: str | dict[str, str | dict[str, str]] | None = None
    tools: dict[str, bool] | None = None


class _ConfigRestrictions(_AgentRestrictions):
    agent: dict[str, _AgentRestrictions] | None = None
    default_agent: str | None = None
    instructions: list[str] | None = None


def _instruction_files(folders: list[Path], host: Host) -> list[Path]:
    """Return, as OpenCode does, all files with the first name that any of the folders has."""
    names = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"]
    if any(host.env.get(switch, "").lower() in ("1", "true") for switch in _NO_CLAUDE_MD):
        names.remove("CLAUDE.md")
    for name in names:
        if found := [folder / name for folder in reversed(folders) if (folder / name).is_file()]:
            return found
    return []


def _plugins_in(folder: Path) -> list[Path]:
    scripts = [
        script
        for name in ("plugin", "plugins")
        for script in sorted((folder / ".opencode" / name).glob("*.[jt]s"))
    ]
    return scripts + [folder / name for name in CONFIGS if _names_a_plugin(folder / name)]


def _names_a_plugin(config: Path) -> bool:
    try:
        text = config.read_text("utf-8", errors="replace")
    except OSError:
        return False  # OpenCode cannot read it either.
    return bool(_PLUGIN_KEY.search(_ESCAPE.sub(lambda code: chr(int(code[1], 16)), text)))
