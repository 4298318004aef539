"""Reading Codex's `config.toml` files, and the part of the user's that says who pays.

In a step, Codex is told not to load the user's file: its MCP servers, hooks and model providers
could widen the step's permissions or change who pays.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from relay_harness.providers.base import Host
from relay_harness.providers.checkout import Checkout
from relay_harness.providers.toml_values import toml
from relay_host.files import read_text
from relay_proto.errors import InvalidSettings
from relay_proto.runs.failures import StepFailureError

Table = Mapping[str, Any]

SYSTEM_FOLDER = Path("/etc/codex")
KEPT = (
    *("model", "model_reasoning_effort", "model_verbosity"),
    *("cli_auth_credentials_store", "analytics", "feedback", "project_root_markers"),
)
KEPT_IF_METERED = ("model_provider", "openai_base_url", "service_tier")


@dataclass(frozen=True)
class Setup:
    settings: dict[str, Any]
    env: dict[str, str]

    @property
    def needs_login(self) -> bool:
        return self.settings["model_provider"] == "openai" and not self.env.get("CODEX_API_KEY")

    @property
    def model_provider(self) -> Mapping[str, Any]:
        """Its table in the user's file. Empty for those that Codex has built in."""
        tables = self.settings.get("model_providers", {})
        return next(iter(tables.values()), {})


@dataclass(frozen=True)
class Configs:
    user_file: Path
    user: Table
    project: Sequence[Table]
    """Each `.codex/config.toml` that Codex could load here, the nearest last."""
    trust: dict[str, Table]
    """The user's `projects` entries for the folders around the working directory."""
    has_rules: bool
    """Codex could load a `.rules` file here."""
    checkout: Checkout

    @classmethod
    def read(cls, host: Host, user: Table, *, trust_cwd: bool = False) -> Self:
        checkout, home = Checkout.around(host.cwd), codex_home(host).resolve()
        above = reversed(checkout.root.parents) if "project_root_markers" in user else ()
        folders = [*above, *checkout.settings_folders]
        try:
            project = [read_toml(f / ".codex/config.toml") for f in folders if f / ".codex" != home]
        except InvalidSettings as error:
            raise StepFailureError(error.message) from None
        known = table(user, "projects")
        trust = {str(folder): known[str(folder)] for folder in folders if str(folder) in known}
        if trust_cwd:
            trust[str(checkout.cwd)] = {"trust_level": "trusted"}
        with_rules = (SYSTEM_FOLDER, home, *(folder / ".codex" for folder in folders))
        has_rules = any(any(folder.glob("rules/*.rules")) for folder in with_rules)
        return cls(home / "config.toml", user, project, trust, has_rules, checkout)

    @property
    def all(self) -> list[Table]:
        return [self.user, *self.project]

    @property
    def loaded_project(self) -> Sequence[Table]:
        nearest = next(reversed(self.trust.values()), None)
        return self.project if table(nearest).get("trust_level") == "trusted" else []

    def developer_instructions(self, more: str | None) -> str:
        """Those of the configs, which `more` would otherwise replace, followed by `more`."""
        texts = [each.get("developer_instructions") for each in (self.user, *self.loaded_project)]
        own = next(filter(None, reversed(texts)), "")
        return "\n\n".join(str(text) for text in (own, more) if text)


def table(value: object, *keys: str) -> Table:
    """The table under `keys`, or an empty one if there is anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def codex_home(host: Host) -> Path:
    return host.cwd / (
        host.env.get("CODEX_HOME") or Path(host.env.get("HOME", Path.home()), ".codex")
    )


def read_setup(host: Host) -> Setup:
    return setup_of(read_config(host), host)


def read_config(host: Host) -> dict[str, Any]:
    return read_toml(codex_home(host) / "config.toml")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path)) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise InvalidSettings(f"Codex cannot use {path}: {error} Mend that file.") from None


def setup_of(config: Mapping[str, Any], host: Host) -> Setup:
    settings = {"model_provider": "openai"} | {key: config[key] for key in KEPT if key in config}
    env = dict(host.env)
    if host.billing != "api":
        return Setup(settings, env)

    # Codex ignores the usual two variables. Without the URL, a gateway's key would go to OpenAI.
    if key := env.get("CODEX_API_KEY") or env.get("OPENAI_API_KEY"):
        env["CODEX_API_KEY"] = key
    if url := env.get("OPENAI_BASE_URL"):
        settings["openai_base_url"] = url
    settings |= {key: config[key] for key in KEPT_IF_METERED if key in config}
    name, tables = str(settings["model_provider"]), config.get("model_providers")
    if isinstance(tables, dict) and isinstance(tables.get(name), dict):
        provider, secrets = _without_secrets(tables[name])
        return Setup(settings | {"model_providers": {name: provider}}, env | secrets)
    return Setup(settings, env)


def _without_secrets(table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Every user can read a command line, so a token or a header goes in a variable."""
    table, secrets = dict(table), {}
    if token := table.pop("experimental_bearer_token", None):
        secrets[table.setdefault("env_key", "MODEL_PROVIDER_TOKEN")] = str(token)
    match table.pop("http_headers", None), table.get("env_http_headers", {}):
        case dict(fixed), dict(named):
            variables = {header: f"MODEL_PROVIDER_TOKEN_{n}" for n, header in enumerate(fixed)}
            secrets |= {variables[header]: str(value) for header, value in fixed.items()}
            table["env_http_headers"] = variables | named
    return table, secrets


def config_flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--config={key}={toml(value)}" for key, value in settings.items()]
