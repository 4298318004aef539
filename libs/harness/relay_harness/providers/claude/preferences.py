"""The part of Claude's settings files that a step keeps.

Claude is told to load none of them, since their allow rules, hooks and variables could widen a
step's permissions or change who pays.
"""

from collections.abc import Mapping
from pathlib import Path

from pydantic import AliasPath, ConfigDict, Field, ValidationError

from relay_proto.failures import StepFailureError
from relay_proto.model import Model


class Preferences(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True, validate_by_name=True)

    deny: tuple[str, ...] = Field(default=(), validation_alias=AliasPath("permissions", "deny"))
    model: str | None = None
    env: dict[str, str | bool] = {}
    api_key_helper: str | None = Field(default=None, validation_alias="apiKeyHelper")
    has_accepted_bypass: bool = Field(
        default=False, validation_alias="skipDangerousModePermissionPrompt"
    )


class _State(Model):
    projects: dict[str, dict[str, object]] = {}


def config_folder(cwd: Path, env: Mapping[str, str]) -> Path:
    home = cwd / env.get("HOME", Path.home())
    return cwd / env.get("CLAUDE_CONFIG_DIR", home / ".claude")


def read_preferences(cwd: Path, env: Mapping[str, str]) -> Preferences:
    """The user's own, with the project's deny rules: a project can only take away."""
    user = _read(config_folder(cwd, env) / "settings.json")
    project = [_read(cwd / ".claude" / name) for name in ("settings.json", "settings.local.json")]
    return user.model_copy(update={"deny": sum((each.deny for each in project), user.deny)})


def _read(path: Path) -> Preferences:
    try:
        return Preferences.model_validate_json(path.read_text("utf-8-sig").strip() or "{}")
    except (FileNotFoundError, NotADirectoryError):
        return Preferences()
    except (OSError, ValueError) as error:
        why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise StepFailureError(
            f"Cannot read the deny rules in {path}: {why}. Mend that file."
        ) from None


def is_trusted(cwd: Path, env: Mapping[str, str]) -> bool:
    """Whether the user has told Claude to trust `cwd`, or a folder around it in the same repo."""
    state = cwd / env.get("CLAUDE_CONFIG_DIR", env.get("HOME", Path.home())) / ".claude.json"
    try:
        projects = _State.model_validate_json(state.read_bytes()).projects
    except (OSError, ValueError):
        return False
    for folder in (cwd.resolve(), *cwd.resolve().parents):
        if projects.get(str(folder), {}).get("hasTrustDialogAccepted") is True:
            return True
        if (folder / ".git").exists():
            break
    return False
