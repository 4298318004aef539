"""Reads Codex's `config.toml` files, and writes settings as `--config` flags.

In a step, Codex is told not to load the user's file: its MCP servers, hooks and model providers
could widen the step's permissions or change who pays. `billing.py` and `permissions.py` choose the
parts that are passed back as flags.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomlkit

from relay_harness.providers.base import Host
from relay_harness.providers.checkout import GitCheckout
from relay_host.files import read_text
from relay_proto.errors import InvalidSettings
from relay_proto.runs.failures import StepFailureError

TomlTable = Mapping[str, Any]

SYSTEM_FOLDER = Path("/etc/codex")


@dataclass(frozen=True)
class ConfigFiles:
    """The user's config and the project's configs, for one working directory."""

    user_file: Path
    user: TomlTable
    project: Sequence[TomlTable]
    """Each `.codex/config.toml` that Codex could load here, the nearest last."""
    trust: dict[str, TomlTable]
    """The user's `projects` entries for the folders around the working directory."""
    has_rules: bool
    """Whether Codex could load a `.rules` file here."""
    checkout: GitCheckout

    @classmethod
    def read(cls, host: Host, user: TomlTable, *, trust_cwd: bool = False) -> Self:
        """Read the project's configs. With `trust_cwd`, mark the directory as trusted."""
        checkout = GitCheckout.around(host.cwd)
        home = codex_home(host).resolve()
        above = reversed(checkout.root.parents) if "project_root_markers" in user else ()
        folders = [*above, *checkout.settings_folders]
        try:
            project = [
                read_toml(folder / ".codex/config.toml")
                for folder in folders
                if folder / ".codex" != home
            ]
        except InvalidSettings as error:
            raise StepFailureError(error.message) from None
        known = table_at(user, "projects")
        trust = {str(folder): known[str(folder)] for folder in folders if str(folder) in known}
        if trust_cwd:
            trust[str(checkout.cwd)] = {"trust_level": "trusted"}
        with_rules = (SYSTEM_FOLDER, home, *(folder / ".codex" for folder in folders))
        has_rules = any(any(folder.glob("rules/*.rules")) for folder in with_rules)
        return cls(home / "config.toml", user, project, trust, has_rules, checkout)

    @property
    def all(self) -> list[TomlTable]:
        """The user's config, followed by all project configs, trusted or not."""
        return [self.user, *self.project]

    @property
    def loaded(self) -> list[TomlTable]:
        """The user's config, followed by the project configs that Codex loads."""
        return [self.user, *self.loaded_project]

    @property
    def loaded_project(self) -> Sequence[TomlTable]:
        """The project configs that Codex loads: all if the project is trusted, or else none."""
        nearest = next(reversed(self.trust.values()), None)
        return self.project if table_at(nearest).get("trust_level") == "trusted" else []

    def developer_instructions(self, more: str | None) -> str:
        """Return the configured instructions, followed by `more`, which would replace them."""
        texts = [config.get("developer_instructions") for config in self.loaded]
        configured = next(filter(None, reversed(texts)), "")
        return "\n\n".join(str(text) for text in (configured, more) if text)


def table_at(value: object, *keys: str) -> TomlTable:
    """Return the table under `keys`, or an empty table if anything else is there."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def codex_home(host: Host) -> Path:
    """Return Codex's folder for the user, which is ~/.codex by default."""
    return host.cwd / (
        host.env.get("CODEX_HOME") or Path(host.env.get("HOME", Path.home()), ".codex")
    )


def read_user_config(host: Host) -> dict[str, Any]:
    """Read the user's `config.toml`. Raise `InvalidSettings` if it is broken."""
    return read_toml(codex_home(host) / "config.toml")


def read_toml(path: Path) -> dict[str, Any]:
    """Read one config file. A file that does not exist is an empty config."""
    try:
        return tomllib.loads(read_text(path)) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise InvalidSettings(f"Codex cannot use {path}: {error} Mend that file.") from None


def config_flags(settings: Mapping[str, Any]) -> list[str]:
    """Return a `--config` flag for each setting. The flags outrank every config file."""
    return [f"--config={key}={toml_value(value)}" for key, value in settings.items()]


def toml_value(value: object) -> str:
    """Return `value` as TOML on one line."""
    array = tomlkit.array()  # Inside an array, tomlkit writes every table inline.
    array.append(value)
    return array.item(0).as_string()
