"""Prepares OpenCode to run as an agent. Both `terminal.py` and `headless.py` use this module.

The agent's settings travel in a variable, and `plugins/agent.js` applies them inside OpenCode.

Titles are turned off, since OpenCode does not tell what they cost. Any port that OpenCode opens
gets a password.
"""

import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.opencode.billing import require_subscriptions
from relay_harness.providers.opencode.permissions import (
    AGENT,
    FIXED_VARIABLES,
    NO_PROJECT_CONFIG,
    restrictions,
)
from relay_harness.providers.opencode.provider import MAX_STARTS
from relay_harness.providers.opencode.reader import error_message, is_database_conflict, reset_time
from relay_harness.providers.opencode.settings import read_project
from relay_harness.providers.vendor_cli import JsonObject, parse_json_object
from relay_harness.sessions.base import AgentSession, UsageLimit
from relay_harness.sessions.launch import MCP_SERVER, TOKEN_VARIABLE, LaunchSpec
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError

AGENT_PLUGIN = Path(__file__).parent / "plugins/agent.js"
CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
NOT_CONFIGURED = (
    "OpenCode did not load Relay's plugin, which applies the billing and the permissions. "
    "Leave out `--pure` and OPENCODE_PURE, and check that `opencode` works in a terminal."
)


MAX_RETRY_DELAY = timedelta(seconds=45)
"""OpenCode's own backoff stays below this. A longer wait is one that the server has asked for."""


def prepare_agent(launch: LaunchSpec, **more: object) -> dict[str, str]:
    """Return OpenCode's environment. `more` are the session's own settings for the plugins."""
    host = Host(launch.cwd, launch.env, launch.billing, launch.model)
    server = {"name": MCP_SERVER, "url": launch.mcp_url, "variable": TOKEN_VARIABLE}
    plugin_settings = {
        "subscriptions": None if launch.billing == "api" else require_subscriptions(host),
        "restrictions": _agent_restrictions(launch, host),
        "model": launch.model,
        "mcp": server if launch.mcp_url else None,
        "instructions": None,
    }
    if launch.instructions:
        plugin_settings["instructions"] = write_agent_file(launch, "AGENTS.md", launch.instructions)
    env = {**launch.env, **FIXED_VARIABLES, "PWD": str(launch.cwd)}
    config = dict(parse_json_object(env.get(CONFIG_VARIABLE, "").encode()) or {})
    if launch.permission_mode:
        # Only the plugin defines this agent, so without the plugin no model is called.
        config = {"default_agent": AGENT}
    elif NO_PROJECT_CONFIG not in launch.env:
        del env[NO_PROJECT_CONFIG]
    config["plugin"] = [*config.get("plugin", ()), AGENT_PLUGIN.as_uri()]
    return env | {
        "RELAY_OPENCODE_AGENT": jsontext.dump(plugin_settings | more),
        CONFIG_VARIABLE: jsontext.dump(config),
        # ACP always opens a port, and the terminal does if the user's settings say so.
        "OPENCODE_SERVER_PASSWORD": env.get("OPENCODE_SERVER_PASSWORD") or secrets.token_hex(),
    }


def write_agent_file(launch: LaunchSpec, name: str, text: str) -> str:
    """Write a file in the agent's private folder, and return its path."""
    path = launch.folder / name
    try:
        path.write_text(text, "utf-8", "replace")
    except OSError as error:
        raise StepFailureError(
            f"Cannot set up OpenCode: {error}. Check the free space on the spawner's host."
        ) from None
    return str(path)


async def retry_database_conflicts(session: AgentSession, run: Callable[[], Awaitable[int]]) -> int:
    """Call `run`, and call it again if OpenCode exits at its start over a database conflict.

    Agents that start together race to create OpenCode's database, and the losers exit.
    """
    for _ in range(MAX_STARTS - 1):
        code = await run()
        if not (code and session.activity == "starting" and is_database_conflict(session.screen())):
            return code
    return await run()


def _agent_restrictions(launch: LaunchSpec, host: Host) -> dict[str, Any] | None:
    if not (mode := launch.permission_mode):
        return None
    project = read_project(host)
    if mode != "full" and project.plugins and not launch.trust_cwd:
        raise StepFailureError(
            f"OpenCode would run the project's plugins ({project.plugins[0]}), which no "
            "permission holds back. If you trust them, set trust_cwd=True.",
            FailureCode.PERMISSION_DENIED,
        )
    step = InvocationRequest(prompt="", permission_mode=mode, allow_denials=True)
    return restrictions(step, project, unsafe="deny")


def watch_for_usage_limit(session: AgentSession, event: JsonObject) -> None:
    """Tell the session about a usage limit, if the plugin's event shows one."""
    now = datetime.now(UTC)
    match event:
        case {"type": "retry", "message": str(message), "next": int(at) | float(at)}:
            if (resets_at := datetime.fromtimestamp(at / 1000, UTC)) > now + MAX_RETRY_DELAY:
                session.note_usage_limit(UsageLimit(message, resets_at), interrupts=True)
        case {"type": "error", "error": {"data": {"statusCode": 429} as data} as error}:
            session.note_usage_limit(UsageLimit(error_message(error), reset_time(data, now)))
