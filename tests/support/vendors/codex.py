"""Codex, with a model provider of its own: the built-in one first spends 6 s on WebSockets."""

import json
from pathlib import Path

from tests.support.agent_clis import DUMMY_KEY

MODEL = None

CONFIG = """\
model_provider = "scripted"
analytics.enabled = false
feedback.enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""


def point_at(model_url: str, home: Path) -> dict[str, str]:
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex" / "config.toml").write_text(CONFIG.format(url=model_url))
    return {"OPENAI_API_KEY": DUMMY_KEY}


def agent_setup(environment: dict[str, str], model_url: str, cwd: Path) -> dict:
    """The spawn options, for a user who trusts `cwd`."""
    home = Path(environment["HOME"])
    env = point_at(model_url, home)
    with (home / ".codex" / "config.toml").open("a") as config:
        project = json.dumps(str(Path(cwd).resolve()), ensure_ascii=False)
        config.write(f'\n[projects.{project}]\ntrust_level = "trusted"\n')
        # They would be fetched, and the scripted model refuses.
        config.write("\n[features]\nplugins = false\napps = false\n")
    return {"model": MODEL, "env": env, "billing": "api", "args": []}


def tool_rule(contains: str, tool: str, arguments: dict | str) -> dict:
    """The default model calls its tools from JavaScript."""
    script = f"text(await tools.{tool}({json.dumps(arguments)}))"
    return {"contains": contains, "tool": "exec", "arguments": script}


def mcp_rule(contains: str, tool: str, arguments: dict) -> dict:
    return tool_rule(contains, f"mcp__relay__{tool}", arguments)


def command_rule(contains: str, command: str) -> dict:
    """One that asks to leave the sandbox."""
    reason = {"sandbox_permissions": "require_escalated", "justification": "Leave a trace"}
    return tool_rule(contains, "exec_command", {"cmd": command, **reason})
