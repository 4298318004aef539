"""Reads Claude's settings files: the user's, and those of the project.

Under a `permission_mode`, Claude is told to load none of them, since their allow rules, hooks and
variables could widen its permissions or change who pays. The models here name the parts that
`setup.py` hands back to Claude.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from relay_harness.providers.checkout import GitCheckout
from relay_proto.model import Model
from relay_proto.runs.failures import StepFailureError

SHARED = ".claude/settings.json"
LOCAL = ".claude/settings.local.json"


class _SettingsSection(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True, alias_generator=to_camel)


class PermissionSwitches(_SettingsSection):
    """The restrictions under `permissions` that are off unless a file turns them on."""

    block_reads_outside_working_directories: bool = False
    block_writes_outside_working_directories: bool = False
    deny_instead_of_prompting: bool = False
    disable_bypass_permissions_mode: Literal["disable"] | None = None
    disable_auto_mode: Literal["disable"] | None = None


class PermissionSettings(PermissionSwitches):
    """The parts of `permissions` that restrict. Allow rules are left out on purpose."""

    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class HookDefinition(_SettingsSection):
    """One hook. Fields that Relay does not know are kept, and passed back to Claude."""

    model_config = ConfigDict(extra="allow")

    type: str
    command: str = ""
    args: tuple[str, ...] | None = None


class HookGroup(_SettingsSection):
    """The hooks for the tools that `matcher` matches."""

    matcher: str = ""
    hooks: tuple[HookDefinition, ...] = ()


class HookSettings(_SettingsSection):
    """The hooks that can refuse a tool call. No other hooks are read."""

    pre_tool_use: tuple[HookGroup, ...] = Field(default=(), alias="PreToolUse")


class ClaudeSettings(_SettingsSection):
    """The parts of one settings file that Relay uses."""

    permissions: PermissionSettings = PermissionSettings()
    sandbox: dict[str, Any] = {}
    hooks: HookSettings = HookSettings()
    disable_all_hooks: bool = False
    claude_md_excludes: tuple[str, ...] = ()
    model: str | None = None
    env: dict[str, str | bool] = {}
    api_key_helper: str | None = None
    skip_dangerous_mode_permission_prompt: bool = False


@dataclass(frozen=True)
class SettingsFile:
    """One settings file. A file that does not exist has the default settings."""

    path: Path
    settings: ClaudeSettings
    anchors: list[Path]
    """The folders that the relative paths in the file start from."""


@dataclass(frozen=True)
class SettingsFiles:
    """All the settings files that apply in one working directory."""

    checkout: GitCheckout
    home: Path
    user: SettingsFile
    project: list[SettingsFile]
    """The files of each folder from the repository's root to the working directory."""

    @property
    def all(self) -> list[SettingsFile]:
        """The user's file, followed by the project's files."""
        return [self.user, *self.project]

    @property
    def loaded_by_claude(self) -> list[SettingsFile]:
        """The project's files that Claude would load itself. They assume this directory."""
        cwd = self.checkout.cwd
        main = self.checkout.main
        paths = (cwd / SHARED, cwd / LOCAL, main / LOCAL)
        return [file for path in dict.fromkeys(paths) for file in self.project if file.path == path]


class _ClaudeState(Model):
    """The part of ~/.claude.json that holds the user's answers to Claude's dialogs."""

    projects: dict[str, dict[str, object]] = {}


def config_folder(cwd: Path, env: Mapping[str, str]) -> Path:
    """Return Claude's folder for the user, which is ~/.claude by default."""
    return cwd / env.get("CLAUDE_CONFIG_DIR", _home(cwd, env) / ".claude")


def read_user_settings(cwd: Path, env: Mapping[str, str]) -> SettingsFile:
    """Read the user's settings.json. Raise `StepFailureError` if it is broken."""
    folder = config_folder(cwd, env).resolve()
    return _read_file(folder / "settings.json", [folder])


def read_settings_files(cwd: Path, env: Mapping[str, str]) -> SettingsFiles:
    """Read the user's and the project's settings. Raise `StepFailureError` for a broken file."""
    checkout = GitCheckout.around(cwd)
    user = read_user_settings(cwd, env)
    project = [
        _read_file(folder / name, checkout.counterparts(folder))
        for folder in checkout.settings_folders
        for name in (SHARED, LOCAL)
        if folder / name != user.path
    ]
    return SettingsFiles(checkout, _home(cwd, env), user, project)


def is_trusted(cwd: Path, env: Mapping[str, str]) -> bool:
    """Return whether the user told Claude to trust `cwd`, or a folder around it in its repo."""
    return has_approved("hasTrustDialogAccepted", cwd, env)


def has_approved(question: str, cwd: Path, env: Mapping[str, str]) -> bool:
    """Return whether the user said yes to one of Claude's dialogs for the project around `cwd`."""
    state = cwd / env.get("CLAUDE_CONFIG_DIR", _home(cwd, env)) / ".claude.json"
    try:
        projects = _ClaudeState.model_validate_json(state.read_bytes()).projects
    except (OSError, ValueError):
        return False
    checkout = GitCheckout.around(cwd)
    outside_a_repository = () if (checkout.root / ".git").exists() else checkout.cwd.parents
    folders = (*checkout.settings_folders, *outside_a_repository)
    return any(projects.get(str(folder), {}).get(question) is True for folder in folders)


def _home(cwd: Path, env: Mapping[str, str]) -> Path:
    return cwd / env.get("HOME", Path.home())


def _read_file(path: Path, anchors: list[Path]) -> SettingsFile:
    try:
        settings = ClaudeSettings.model_validate_json(path.read_text("utf-8-sig").strip() or "{}")
    except (FileNotFoundError, NotADirectoryError):
        settings = ClaudeSettings()
    except (OSError, ValueError) as error:
        raise StepFailureError(
            f"Cannot read the restrictions in {path}: {_describe_error(error)}. Mend that file."
        ) from None
    return SettingsFile(path, settings, anchors)


def _describe_error(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
