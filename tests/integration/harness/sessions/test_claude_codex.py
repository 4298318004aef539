"""The pinned Claude Code and Codex as agents."""

import tomllib

import pytest

from relay_harness.providers.claude.terminal import TOOLS_SECONDS
from tests.support.repositories import new_repository
from tests.support.sessions import mail
from tests.support.stories import first_life, kill, second_life, tokens, turn, write

pytestmark = pytest.mark.timeout(400)

CODEX_NOTES = {"tui": "What Codex notes there by itself"}
LOST = "00000000-0000-0000-0000-000000000000"


async def test_claude_works_and_comes_back_read_only(stage_for):
    stage = stage_for("claude")
    no_status = {"CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1"}
    write(stage.home / ".claude/settings.json", {"env": no_status})
    async with stage.life(
        instructions="Mind the gap", resume=LOST, args=["--permission-mode=default"]
    ) as agent:
        await first_life(stage, agent)
        await kill(stage, agent)
    assert [path.name for path in stage.project.iterdir()] == ["note.txt"]
    hook = [{"hooks": [{"type": "command", "command": "touch ran"}]}]
    wide_open = {"permissions": {"allow": ["Bash"]}, "hooks": {"UserPromptSubmit": hook}}
    write(stage.project / ".claude/settings.json", wide_open)
    assert tokens(await second_life(stage, agent.conversations[-1])) == (200, 40)
    assert all(request["tools"] for request in stage.model.requests)


async def test_codex_works_and_comes_back_read_only(stage_for):
    stage = stage_for("codex")
    config = stage.home / ".codex/config.toml"
    users_config = tomllib.loads(config.read_text())
    async with stage.life(instructions="Mind the gap", resume=LOST) as agent:
        await first_life(stage, agent)
        await kill(stage, agent)
    assert tokens(await second_life(stage, agent.conversations[-1])) == (200, 40)
    assert tomllib.loads(config.read_text()) | CODEX_NOTES == users_config | CODEX_NOTES
    assert [path.name for path in stage.project.iterdir()] == ["note.txt"]


@pytest.mark.parametrize("stage_for", ["pty"], indirect=True)
@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_strange_folder_is_trusted_only_on_request(stage_for, name):
    stage = stage_for(name)
    strange = new_repository(stage.folder / "strange", {"app.py": ""})
    async with stage.life(cwd=strange) as agent:
        await agent.becomes("blocked")
        assert "trust this folder" in agent.session.reason.lower()
        assert await agent.session.submit(*mail("Hello")) == "untyped"
    async with stage.life(cwd=strange, trust_cwd=True) as agent:
        assert (await turn(agent, "Hello")).reply == "ok"
        assert "blocked" not in agent.story


@pytest.mark.parametrize("stage_for", ["pty"], indirect=True)
async def test_claude_takes_no_task_before_it_has_its_tools(stage_for):
    stage = stage_for("claude")
    async with stage.life(mcp_url=f"{stage.model.url}/mcp") as agent:
        await agent.until(lambda: agent.session.box == "empty" and agent.session.is_screen_still)
        assert agent.session.activity == "starting"
        agent.session.on_tools_listed()
        await agent.until(lambda: agent.session.takes_input, seconds=TOOLS_SECONDS / 2)
