"""Which of Codex's variables, settings and logins pay by the token.

Under `subscription` billing, Codex gets only OpenAI's own model provider and a ChatGPT login. Under
`api` billing, it also gets the user's key, base URL and model provider.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from relay_harness.providers.base import Host
from relay_harness.providers.codex.settings import read_user_config
from relay_harness.providers.vendor_cli import run_probe
from relay_proto.errors import NotLoggedIn

LOGIN_ADVICE = (
    "Run `codex login` on the spawner's host; or, to pay by the token, set CODEX_API_KEY and "
    "pass `--billing api`."
)
OWN_VARIABLES = ("CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_ACCESS_TOKEN", "CODEX_CA_CERTIFICATE")
METERED_VARIABLES = (
    *("CODEX_API_KEY", "CODEX_OSS_*"),
    *("OPENAI_*", "AZURE_OPENAI_*", "AWS_BEARER_TOKEN_BEDROCK"),
)

KEPT_SETTINGS = (
    *("model", "model_reasoning_effort", "model_verbosity"),
    *("cli_auth_credentials_store", "analytics", "feedback", "project_root_markers"),
)
"""The settings of the user's config that every step gets."""
KEPT_IF_METERED = ("model_provider", "openai_base_url", "service_tier")
"""The settings that a step gets only under `api` billing."""


SUBSCRIPTIONS = ("ChatGPT", "access token", "personal access token")
"""The logins as `codex login status` names them. The tokens belong to a ChatGPT workspace."""


@dataclass(frozen=True)
class CodexSetup:
    """The settings and the environment that Codex starts with."""

    settings: dict[str, Any]
    env: dict[str, str]

    @property
    def needs_login(self) -> bool:
        """Whether Codex will use its stored login, having no key and no other model provider."""
        return self.settings["model_provider"] == "openai" and not self.env.get("CODEX_API_KEY")

    @property
    def model_provider(self) -> Mapping[str, Any]:
        """The table of the user's model provider. It is empty for a built-in one."""
        tables = self.settings.get("model_providers", {})
        return next(iter(tables.values()), {})


def read_step_setup(host: Host) -> CodexSetup:
    """Read the user's config, and return the setup of a step."""
    return step_setup(read_user_config(host), host)


def step_setup(config: Mapping[str, Any], host: Host) -> CodexSetup:
    """Return the parts of the user's config, and the variables, that the billing allows."""
    settings: dict[str, Any] = {"model_provider": "openai"}
    settings |= {key: config[key] for key in KEPT_SETTINGS if key in config}
    env = dict(host.env)
    if host.billing != "api":
        return CodexSetup(settings, env)

    # Codex ignores the usual two variables. Without the URL, a gateway's key would go to OpenAI.
    if key := env.get("CODEX_API_KEY") or env.get("OPENAI_API_KEY"):
        env["CODEX_API_KEY"] = key
    if url := env.get("OPENAI_BASE_URL"):
        settings["openai_base_url"] = url
    settings |= {key: config[key] for key in KEPT_IF_METERED if key in config}
    name = str(settings["model_provider"])
    tables = config.get("model_providers")
    if isinstance(tables, dict) and isinstance(tables.get(name), dict):
        provider, secrets = _without_secrets(tables[name])
        return CodexSetup(settings | {"model_providers": {name: provider}}, env | secrets)
    return CodexSetup(settings, env)


def _without_secrets(table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Split a model provider's table into its public part and variables for its secrets.

    Every user of the host can read a command line, so a token or a header must go in a variable.
    """
    table = dict(table)
    secrets = {}
    if token := table.pop("experimental_bearer_token", None):
        secrets[table.setdefault("env_key", "MODEL_PROVIDER_TOKEN")] = str(token)
    match table.pop("http_headers", None), table.get("env_http_headers", {}):
        case dict(fixed), dict(named):
            variables = {header: f"MODEL_PROVIDER_TOKEN_{n}" for n, header in enumerate(fixed)}
            secrets |= {variables[header]: str(value) for header, value in fixed.items()}
            table["env_http_headers"] = variables | named
    return table, secrets


def login_status(host: Host) -> str:
    """Return the output of `codex login status`."""
    result = run_probe(["codex", "login", "status"], host)
    return (result.stdout + result.stderr).decode(errors="replace")


def require_subscription(host: Host) -> None:
    """Raise `NotLoggedIn` unless the login is a subscription. An unknown kind may cost money."""
    status = login_status(host)
    if any(f"Logged in using {kind}" in status for kind in SUBSCRIPTIONS):
        return
    if "Not logged in" in status:
        why = "Codex is not logged in."
    elif "API key" in status:  # The rest of that line is a part of the key.
        why = "Codex is logged in with an API key, so it would pay by the token."
    else:
        why = f"`codex login status` does not show a subscription: {status.strip()[-300:]!r}."
    raise NotLoggedIn(f"{why} Billing is 'subscription', so API keys are withheld. {LOGIN_ADVICE}")
