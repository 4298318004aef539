"""Prepares Codex to run as an agent. Both `terminal.py` and `headless.py` use this module.

Only `codex exec` can be told to ignore the user's `config.toml`. An agent loads that file, so the
settings here override it.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from relay_harness.providers.base import Host
from relay_harness.providers.codex import CodexProvider
from relay_harness.providers.codex.billing import CodexSetup, step_setup
from relay_harness.providers.codex.permissions import NO_LOGIN_SHELL, confinement_settings
from relay_harness.providers.codex.reader import RATE_LIMITED, reset_time
from relay_harness.providers.codex.settings import ConfigFiles
from relay_harness.providers.environment import time_zone_of
from relay_harness.sessions.base import TurnReport, UsageLimit
from relay_harness.sessions.launch import MCP_SERVER, TOKEN_VARIABLE, LaunchSpec

OPENAI_URL = "https://api.openai.com/v1"
KEY_PROVIDER = "openai-key"
KEY_VARIABLE = "CODEX_API_KEY"


def prepare_agent(launch: LaunchSpec) -> CodexSetup:
    """Check the login of a new incarnation, and return its setup. This blocks."""
    return agent_setup(launch, CodexProvider().checked_config(host_of(launch)))


def host_of(launch: LaunchSpec) -> Host:
    """Return the place where the incarnation runs."""
    return Host(launch.cwd, launch.env, launch.billing, launch.model)


def agent_setup(launch: LaunchSpec, config: Mapping[str, Any]) -> CodexSetup:
    """Return the agent's settings and environment, given the user's config."""
    billing = _billing_setup(launch, config)
    configs = ConfigFiles.read(host_of(launch), config, trust_cwd=launch.trust_cwd)
    settings: dict[str, Any] = {**billing.settings, **NO_LOGIN_SHELL}
    if launch.model:
        settings["model"] = launch.model
    if launch.instructions:
        settings["developer_instructions"] = configs.developer_instructions(launch.instructions)
    if launch.trust_cwd:
        settings["projects"] = configs.trust
    if launch.permission_mode:
        settings |= confinement_settings(configs, launch.permission_mode)
    if launch.mcp_url:
        settings.setdefault("mcp_servers", {})[MCP_SERVER] = _relay_server(launch.mcp_url)
    return CodexSetup(settings, billing.env)


def _relay_server(url: str) -> dict[str, Any]:
    return {
        "url": url,
        "bearer_token_env_var": TOKEN_VARIABLE,
        "default_tools_approval_mode": "approve",
        "enabled": True,
        "required": True,
    }


def _billing_setup(launch: LaunchSpec, config: Mapping[str, Any]) -> CodexSetup:
    """Return the settings and the environment that decide who pays."""
    env = dict(launch.env)
    if launch.billing != "api":
        return CodexSetup({"model_provider": "openai", "openai_base_url": ""}, env)
    step = step_setup(config, host_of(launch))
    url = step.settings.get("openai_base_url")
    key = step.env.get(KEY_VARIABLE)
    if step.settings["model_provider"] != "openai" or not key:
        return CodexSetup({"openai_base_url": url} if url else {}, env)
    # The built-in provider takes a key from a variable only in `codex exec`.
    provider = {"name": "OpenAI", "base_url": url or OPENAI_URL, "env_key": KEY_VARIABLE}
    settings = {"model_provider": KEY_PROVIDER, f"model_providers.{KEY_PROVIDER}": provider}
    return CodexSetup(settings, env | {KEY_VARIABLE: key})


def with_usage_limit(turn: TurnReport, env: Mapping[str, str]) -> TurnReport:
    """Return the turn with the usage limit that its error reports, if it reports one."""
    if not (turn.error and RATE_LIMITED.match(turn.error)):
        return turn
    resets_at = reset_time(turn.error, datetime.now(UTC), time_zone_of(env))
    return replace(turn, limit=UsageLimit(turn.error, resets_at))
