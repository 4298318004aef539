"""Claude Code needs no files to talk to the scripted model, except in a terminal."""

import json
from pathlib import Path

from tests.support.agent_clis import DUMMY_KEY

MODEL = None


def point_at(model_url: str, home: Path) -> dict[str, str]:
    return {"ANTHROPIC_BASE_URL": model_url, "ANTHROPIC_API_KEY": DUMMY_KEY}


def agent_setup(environment: dict[str, str], model_url: str, cwd: Path) -> dict:
    """The spawn options, for a user who has answered Claude's first questions and trusts `cwd`."""
    home = Path(environment["HOME"])
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [DUMMY_KEY[-20:]], "rejected": []},
        "projects": {str(Path(cwd).resolve()): {"hasTrustDialogAccepted": True}},
    }
    (home / ".claude.json").write_text(json.dumps(state))
    env = point_at(model_url, home)
    return {"model": MODEL, "env": env, "billing": "api", "args": []}


def mcp_rule(contains: str, tool: str, arguments: dict) -> dict:
    return {"contains": contains, "tool": f"mcp__relay__{tool}", "arguments": arguments}


def command_rule(contains: str, command: str) -> dict:
    arguments = {"command": command, "description": "Leave a trace"}
    return {"contains": contains, "tool": "Bash", "arguments": arguments}
