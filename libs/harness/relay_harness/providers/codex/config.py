"""The part of the user's `config.toml` that a step keeps.

Codex is told not to load that file: its MCP servers, hooks, trusted projects and model providers
could widen a step's permissions or change who pays.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay_harness.providers.base import Host
from relay_harness.providers.toml_values import toml
from relay_harness.userfiles import read_text
from relay_proto.errors import InvalidSettings

KEPT = (
    *("model", "model_reasoning_effort", "model_verbosity", "web_search"),
    *("cli_auth_credentials_store", "analytics", "feedback"),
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


def codex_home(host: Host) -> Path:
    return host.cwd / (
        host.env.get("CODEX_HOME") or Path(host.env.get("HOME", Path.home()), ".codex")
    )


def read_setup(host: Host) -> Setup:
    return setup_of(read_config(host), host)


def read_config(host: Host) -> dict[str, Any]:
    path = codex_home(host) / "config.toml"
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
        table, secrets = _without_secrets(tables[name])
        return Setup(settings | {"model_providers": {name: table}}, env | secrets)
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
