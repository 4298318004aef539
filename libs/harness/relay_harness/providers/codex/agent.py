"""A launch, as Codex's settings and environment.

Only `codex exec` can be told to ignore the user's `config.toml`, so here it is overridden.
"""

from collections.abc import Mapping
from typing import Any

from relay_harness.providers.base import Host
from relay_harness.providers.codex import CodexProvider
from relay_harness.providers.codex.permissions import OWN_PATH, confined
from relay_harness.providers.codex.settings import Configs, Setup, setup_of
from relay_harness.sessions.base import MCP_SERVER, TOKEN_VARIABLE, Launch

OPENAI_URL = "https://api.openai.com/v1"
KEY_PROVIDER, KEY_VARIABLE = "openai-key", "CODEX_API_KEY"


def prepare(launch: Launch) -> Setup:
    """It blocks. The login is checked for each life."""
    return setup_for(launch, CodexProvider().checked_config(host_of(launch)))


def host_of(launch: Launch) -> Host:
    return Host(launch.cwd, launch.env, launch.billing, launch.model)


def setup_for(launch: Launch, config: Mapping[str, Any]) -> Setup:
    billing = _billing(launch, config)
    configs = Configs.read(host_of(launch), config, trust_cwd=launch.trust_cwd)
    settings: dict[str, Any] = {**billing.settings, **OWN_PATH}
    if launch.model:
        settings["model"] = launch.model
    if launch.instructions:
        settings["developer_instructions"] = configs.developer_instructions(launch.instructions)
    if launch.trust_cwd:
        settings["projects"] = configs.trust
    if launch.permission_mode:
        settings |= confined(configs, launch.permission_mode)
    if launch.mcp_url:
        settings.setdefault("mcp_servers", {})[MCP_SERVER] = _relay_server(launch.mcp_url)
    return Setup(settings, billing.env)


def _relay_server(url: str) -> dict[str, Any]:
    return {
        "url": url,
        "bearer_token_env_var": TOKEN_VARIABLE,
        "default_tools_approval_mode": "approve",
        "enabled": True,
        "required": True,
    }


def _billing(launch: Launch, config: Mapping[str, Any]) -> Setup:
    env = dict(launch.env)
    if launch.billing != "api":
        return Setup({"model_provider": "openai", "openai_base_url": ""}, env)
    step = setup_of(config, host_of(launch))
    url, key = step.settings.get("openai_base_url"), step.env.get(KEY_VARIABLE)
    if step.settings["model_provider"] != "openai" or not key:
        return Setup({"openai_base_url": url} if url else {}, env)
    # The built-in provider takes a key from a variable only in `codex exec`.
    provider = {"name": "OpenAI", "base_url": url or OPENAI_URL, "env_key": KEY_VARIABLE}
    settings = {"model_provider": KEY_PROVIDER, f"model_providers.{KEY_PROVIDER}": provider}
    return Setup(settings, env | {KEY_VARIABLE: key})
