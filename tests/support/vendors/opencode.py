"""OpenCode, set up for the scripted model."""

import json
from pathlib import Path

from tests.support.agent_clis import DUMMY_KEY
from tests.support.fake_model import Json

MODEL = None


def point_at(model_url: str, home: Path) -> dict[str, str]:
    folder = home / ".config/opencode"
    # Unless this package seems to be installed, OpenCode fetches it from npm at each start.
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (folder / "package-lock.json").write_text(json.dumps(lock))
    scripted = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model_url}/v1", "apiKey": DUMMY_KEY},
        "models": {"priced": {"cost": {"input": 3, "output": 15}}, "unpriced": {}},
    }
    config = {"model": "scripted/priced", "provider": {"scripted": scripted}}
    (folder / "opencode.json").write_text(json.dumps(config))
    return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_LSP_DOWNLOAD": "1"}


def agent_setup(environment: dict[str, str], model_url: str, cwd: Path) -> Json:
    """The options of a spawn."""
    env = point_at(model_url, Path(environment["HOME"]))
    return {"model": "scripted/priced", "env": env, "billing": "api", "args": []}


def mcp_rule(contains: str, tool: str, arguments: Json) -> Json:
    return {"contains": contains, "tool": f"relay_{tool}", "arguments": arguments}


def command_rule(contains: str, command: str) -> Json:
    arguments = {"command": command, "description": "Leave a trace"}
    return {"contains": contains, "tool": "bash", "arguments": arguments}
