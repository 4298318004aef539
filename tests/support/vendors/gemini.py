"""Points the pinned Gemini CLI at the scripted model."""

import json
from pathlib import Path

from tests.support.agent_clis import DUMMY_KEY
from tests.support.fake_model import Json

MODEL = "gemini-2.5-pro"
"""With none, Gemini first asks a model which one to use, and waits in vain for JSON."""


def point_at(model_url: str, home: Path) -> dict[str, str]:
    folder = Path(home, ".gemini")
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"privacy": {"usageStatisticsEnabled": False}}
    (folder / "settings.json").write_text(json.dumps(settings))
    return {"GEMINI_API_KEY": DUMMY_KEY, "GOOGLE_GEMINI_BASE_URL": model_url}


def agent_setup(environment: dict[str, str], model_url: str, cwd: Path) -> Json:
    """The options of a spawn. The scratch user trusts `cwd`."""
    home = Path(environment["HOME"])
    env = point_at(model_url, home)
    (home / ".gemini/trustedFolders.json").write_text(json.dumps({str(cwd): "TRUST_FOLDER"}))
    return {"model": MODEL, "env": env, "billing": "api", "args": []}


def mcp_rule(contains: str, tool: str, arguments: Json) -> Json:
    return {"contains": contains, "tool": f"mcp_relay_{tool}", "arguments": arguments}


def command_rule(contains: str, command: str) -> Json:
    arguments = {"command": command, "description": "Leave a trace"}
    return {"contains": contains, "tool": "run_shell_command", "arguments": arguments}
