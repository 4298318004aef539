"""The pinned Gemini CLI and OpenCode as agents."""

import json

import httpx2
import pytest

from relay_proto.spend import SpendTotal
from tests.support.stories import YES, files_in, first_life, kill, second_life, tokens, write

pytestmark = pytest.mark.timeout(400)


async def test_gemini_asks_for_trust_works_and_comes_back_read_only(stage_for):
    stage = stage_for("gemini")
    write(stage.home / ".gemini/trustedFolders.json", {})
    write(stage.home / ".gemini/GEMINI.md", "The user's own memory")
    users_files = files_in(stage.home)
    async with stage.life(instructions="Mind the gap, @note.txt") as agent:
        await agent.becomes("blocked")
        assert "trust" in agent.session.reason
        agent.session.write(YES[stage.runtime])
        await first_life(stage, agent)
        assert "The user's own memory" in stage.last_request
        await kill(stage, agent)
    assert [path.name for path in stage.project.iterdir()] == ["note.txt"]
    hook = [{"hooks": [{"type": "command", "command": "touch ran"}]}]
    wide_open = {"tools": {"allowed": ["run_shell_command"]}, "hooks": {"BeforeAgent": hook}}
    write(stage.project / ".gemini/settings.json", wide_open)
    assert tokens(await second_life(stage, agent.conversations[-1])) == (200, 40)
    assert files_in(stage.home) == users_files


def on_a_plan(stage):
    """A dummy login to a plan that the scripted model serves, and a config that would avoid it."""
    model = {"id": "m", "name": "m", "release_date": "2026-01-01", "tool_call": True}
    model["limit"] = {"context": 100_000, "output": 1000}
    xai = {"id": "xai", "name": "xai", "env": [], "npm": "@ai-sdk/openai", "models": {"m": model}}
    write(stage.home / "models.json", {"xai": xai | {"api": f"{stage.model.url}/plan"}})
    metered = {"options": {"apiKey": "dummy", "baseURL": f"{stage.model.url}/metered"}}
    write(stage.home / ".config/opencode/opencode.json", {"provider": {"xai": metered}})
    login = {"type": "oauth", "access": "dummy", "refresh": "dummy", "expires": 2**50}
    stage.env["OPENCODE_MODELS_PATH"] = str(stage.home / "models.json")
    stage.env["OPENCODE_AUTH_CONTENT"] = json.dumps({"xai": login})
    return {"billing": "subscription", "model": "xai/m"}


async def test_opencode_works_and_comes_back_read_only_on_a_plan(stage_for):
    stage = stage_for("opencode")
    write(stage.project / "opencode.json", {"$schema": "none", "permission": {"bash": "ask"}})
    projects_files = files_in(stage.project)
    async with stage.life(instructions="Mind the gap", resume="ses_lost") as agent:
        await first_life(stage, agent)
        assert SpendTotal.of(agent.turns[-1].spend).cost_usd == 0.0012
        sockets = [socket for process in stage.processes for socket in process.net_connections()]
        ports = [socket.laddr.port for socket in sockets if socket.status == "LISTEN"]
        async with httpx2.AsyncClient(trust_env=False) as client:
            answers = [await client.get(f"http://127.0.0.1:{port}/session") for port in ports]
        assert [a.status_code for a in answers] == ([401] if stage.runtime == "headless" else [])
        await kill(stage, agent)
    [conversation] = agent.conversations
    await second_life(stage, conversation, **on_a_plan(stage))
    assert stage.model.requests[-1]["path"] == "/plan/responses"
    assert files_in(stage.project) == projects_files
