"""An agent's launch, as the variables that set up OpenCode and Relay's plugins."""

import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.opencode.billing import subscriptions
from relay_harness.providers.opencode.permissions import (
    AGENT,
    ALWAYS,
    NO_PROJECT_CONFIG,
    restrictions,
)
from relay_harness.providers.opencode.provider import STARTS
from relay_harness.providers.opencode.reader import is_a_clash
from relay_harness.providers.opencode.settings import read_project
from relay_harness.providers.vendor_cli import parse_event
from relay_harness.sessions.base import MCP_SERVER, TOKEN_VARIABLE, Launch, Session
from relay_proto import jsontext
from relay_proto.runs.failures import FailureCode, StepFailureError

PLUGIN = Path(__file__).with_name("agent.js")
CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
NOT_CONFIGURED = (
    "OpenCode did not load Relay's plugin, which applies the billing and the permissions. "
    "Leave out `--pure` and OPENCODE_PURE, and check that `opencode` works in a terminal."
)


def prepare(launch: Launch, **more: object) -> dict[str, str]:
    """OpenCode's environment. `more` is for the plugins."""
    host = Host(launch.cwd, launch.env, launch.billing, launch.model)
    server = {"name": MCP_SERVER, "url": launch.mcp_url, "variable": TOKEN_VARIABLE}
    agent = {
        "subscriptions": None if launch.billing == "api" else subscriptions(host),
        "restrictions": _restrictions(launch, host),
        "model": launch.model,
        "mcp": server if launch.mcp_url else None,
        "instructions": launch.instructions and write(launch, "AGENTS.md", launch.instructions),
    }
    env = {**launch.env, **ALWAYS, "PWD": str(launch.cwd)}
    config = dict(parse_event(env.get(CONFIG_VARIABLE, "").encode()) or {})
    if launch.permission_mode:
        # Only the plugin defines this agent, so without the plugin no model is called.
        config = {"default_agent": AGENT}
    elif NO_PROJECT_CONFIG not in launch.env:
        del env[NO_PROJECT_CONFIG]
    config["plugin"] = [*config.get("plugin", ()), PLUGIN.as_uri()]
    return env | {
        "RELAY_OPENCODE_AGENT": jsontext.dump(agent | more),
        CONFIG_VARIABLE: jsontext.dump(config),
        # ACP always opens a port, and the terminal does if the user's settings say so.
        "OPENCODE_SERVER_PASSWORD": env.get("OPENCODE_SERVER_PASSWORD") or secrets.token_hex(),
    }


def write(launch: Launch, name: str, text: str) -> str:
    path = launch.folder / name
    try:
        path.write_text(text, "utf-8", "replace")
    except OSError as error:
        raise StepFailureError(
            f"Cannot set up OpenCode: {error}. Check the free space on the spawner's host."
        ) from None
    return str(path)


async def despite_clashes(session: Session, run: Callable[[], Awaitable[int]]) -> int:
    """Agents that start together race to create OpenCode's database, and the losers exit."""
    for _ in range(STARTS - 1):
        code = await run()
        if not (code and session.activity == "starting" and is_a_clash(session.screen())):
            return code
    return await run()


def _restrictions(launch: Launch, host: Host) -> dict[str, Any] | None:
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
