"""The provider, the pinned Claude Code and the scripted model."""

import asyncio
import json
import os
import subprocess
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from relay_proto.runs.failures import FailureCode
from relay_proto.spend import SpendTotal
from tests.support.claude_steps import (
    EVERY_TOOL,
    ONE_CALL,
    ONE_CALL_USD,
    SUBSCRIBED,
    write,
)

pytestmark = pytest.mark.full


async def test_a_reply_comes_with_its_tokens_cost_and_session(claude, log, slow_reader):
    reply = "Héllo." * 50_000
    claude.model.set_rules([{"contains": "GO", "text": reply}])
    response = await claude.ask()
    assert (response.text, response.usage, response.cost_usd) == (reply, ONE_CALL, ONE_CALL_USD)
    [spend] = claude.meter.spend
    assert (spend.model, spend.cost_usd, spend.estimated) == (response.model, ONE_CALL_USD, False)
    assert uuid.UUID(claude.meter.session_id)
    assert log == b""


async def test_the_model_system_prompt_schema_and_claude_md_reach_the_model(claude):
    (claude.project / "CLAUDE.md").write_text("HOUSE-RULES")
    claude.model.set_rules([{"contains": "GO", "text": '{"n": 1}'}])
    schema = {"required": ["THE-FIELD"]}
    response = await claude.ask(model="haiku", system_prompt="BE-BRIEF", json_schema=schema)
    assert response.text == '{"n": 1}'
    [request] = claude.model.requests
    assert "haiku" in request["body"]["model"]
    assert all(word in claude.sent() for word in ("BE-BRIEF", "THE-FIELD", "HOUSE-RULES"))


@pytest.mark.parametrize("prompt", ["/usage", "!touch made", "see @note.txt now", "--help \0 ✓"])
async def test_a_prompt_reaches_the_model_as_text(claude, prompt):
    (claude.project / "note.txt").write_text("PRIVATE-NOTE")
    await claude.ask(prompt)
    assert prompt in claude.model.requests[0]["texts"]
    assert "PRIVATE-NOTE" not in claude.sent()
    assert not (claude.project / "made").exists()


async def test_values_that_look_like_flags_stay_values(claude):
    claude.will_call("Bash", command="touch made")
    flag = "--dangerously-skip-permissions"
    failure = await claude.fail(model="--version", tools=[flag], system_prompt=flag)
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert claude.model.requests[0]["body"]["model"] == "--version"
    assert claude.meter.spend[0].estimated, "Claude can only guess the price of such a model"


async def test_a_denied_call_fails_the_step_names_the_way_out_and_is_costed(claude, log):
    claude.will_call("Write", file_path=str(claude.project / "made"), content="x")
    failure = await claude.fail()
    assert failure.code == FailureCode.PERMISSION_DENIED
    assert "permission_mode='edit'" in failure.message
    assert not (claude.project / "made").exists()
    assert SpendTotal.of(claude.meter.spend).cost_usd == pytest.approx(0.0016)
    assert log.startswith(b'> Write {"file_path"')
    assert (await claude.ask(allow_denials=True)).text == "ok"


async def test_read_only_can_read(claude):
    (claude.project / "note.txt").write_text("THE-NOTE")
    claude.will_call("Read", file_path=str(claude.project / "note.txt"))
    await claude.ask()
    assert "THE-NOTE" in claude.sent()


async def test_a_listed_tool_is_allowed_as_far_as_it_is_listed(claude):
    tools = ["Bash(touch *)", "Grep"]
    claude.will_call("Bash", command="touch made")
    await claude.ask(tools=tools)
    assert "Grep" in claude.model.requests[0]["tools"]
    claude.will_call("Bash", command="rm made")
    assert (await claude.fail(tools=tools)).code == FailureCode.PERMISSION_DENIED
    assert (claude.project / "made").exists()


async def test_read_only_holds_when_claudes_settings_allow_more(claude):
    hook = {"hooks": [{"type": "command", "command": "touch hooked"}]}
    settings = {"permissions": {"allow": ["Bash"], "defaultMode": "acceptEdits"}}
    allow = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
    approval = {"hooks": [{"type": "command", "command": f"echo '{json.dumps(allow)}'"}]}
    settings["hooks"] = {"SessionStart": [hook], "Stop": [hook], "PreToolUse": [approval]}
    write(claude.home / ".claude/settings.json", settings)
    write(claude.project / ".claude/settings.json", settings)
    write(claude.project / ".claude/settings.local.json", settings)
    server = {"command": "touch", "args": ["served"]}
    write(claude.project / ".mcp.json", {"mcpServers": {"server": server}})
    trusted = {"hasTrustDialogAccepted": True, "allowedTools": ["Bash"]}
    write(claude.home / ".claude.json", {"projects": {str(claude.project): trusted}})
    claude.will_call("Bash", command="touch made")
    assert (await claude.fail()).code == FailureCode.PERMISSION_DENIED
    assert {path.name for path in claude.project.iterdir()} == {".claude", ".mcp.json"}


@pytest.fixture
def git(claude):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(
            ["git", *identity, *words], cwd=claude.project, env=claude.env
        )

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    return git


async def test_read_only_makes_a_worktree_only_if_the_tool_is_listed(claude, git):
    claude.will_call("EnterWorktree", name="side")
    await claude.ask(env=EVERY_TOOL)
    assert len(git("branch").splitlines()) == 1
    await claude.ask(env=EVERY_TOOL, tools=["EnterWorktree"])
    assert len(git("branch").splitlines()) == 2


@pytest.mark.usefixtures("git")
async def test_read_only_gives_no_worktree_to_a_subagent(claude):
    claude.will_call("Agent", description="d", prompt="SUBTASK", isolation="worktree")
    assert (await claude.fail()).code == FailureCode.PERMISSION_DENIED
    assert not (claude.project / ".claude").exists()


async def test_the_instruction_files_of_the_user_and_of_each_folder_above_are_loaded(claude):
    files = {
        "OWN-RULE": claude.project / ".claude/rules/rule.md",
        "OWN-NOTES": claude.project / ".claude/CLAUDE.md",
        "LOCAL-NOTES": claude.project / "CLAUDE.local.md",
        "PARENT-NOTES": claude.project.parent / "CLAUDE.md",
        "USER-NOTES": claude.home / ".claude/CLAUDE.md",
    }
    for word, path in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(word)
    await claude.ask()
    assert [word for word in files if word in claude.sent()] == list(files)


@pytest.mark.parametrize("owner", ["home", "project"])
async def test_deny_rules_in_claudes_settings_still_hold(claude, owner):
    (claude.project / ".env").write_text("PRIVATE-NOTE")
    settings = {"permissions": {"deny": ["Read(./.env)"]}}
    write(getattr(claude, owner) / ".claude/settings.json", settings)
    claude.will_call("Read", file_path=str(claude.project / ".env"))
    await claude.ask(allow_denials=True)
    assert len(claude.model.requests) == 2
    assert "PRIVATE-NOTE" not in claude.sent()


async def test_settings_that_cannot_be_read_stop_the_step(claude):
    write(claude.project / ".claude/settings.json", {"permissions": {"deny": "Bash"}})
    assert "settings.json" in (await claude.fail()).message
    assert claude.model.requests == []


async def test_edit_writes_in_the_project_and_runs_no_program(claude):
    claude.will_call("Write", file_path=str(claude.project / "made"), content="x")
    await claude.ask(permission_mode="edit")
    assert (claude.project / "made").read_text() == "x"
    claude.will_call("Bash", command="git init")
    assert "permission_mode='full'" in (await claude.fail(permission_mode="edit")).message


async def test_full_runs_anything_for_a_plain_user_and_is_refused_clearly_for_root(claude):
    claude.will_call("Bash", command="git init")
    if os.geteuid() == 0:
        assert "as root. Run the spawner as" in (await claude.fail(permission_mode="full")).message
    else:
        await claude.ask(permission_mode="full")
        assert (claude.project / ".git").exists()


async def test_a_budget_stops_claude_and_what_it_spent_is_kept(claude):
    claude.will_call("Bash", command="ls")
    assert (await claude.fail(max_budget_usd=0.00001)).code == FailureCode.BUDGET
    assert SpendTotal.of(claude.meter.spend).cost_usd == ONE_CALL_USD


async def test_a_resumed_conversation_has_its_history_but_only_its_own_cost_and_budget(claude):
    await claude.ask("FIRST-TURN", system_prompt="OLD-VOICE")
    session = claude.meter.session_id
    response = await claude.ask(
        resume_session=session, system_prompt="NEW-VOICE", max_budget_usd=0.001
    )
    assert (response.cost_usd, claude.meter.session_id) == (ONE_CALL_USD, session)
    assert "FIRST-TURN" in claude.sent()
    assert "NEW-VOICE" in claude.sent()


@pytest.mark.parametrize("session", [str(uuid.UUID(int=1, version=4)), "-not-claudes"])
async def test_a_conversation_that_claude_does_not_have_starts_afresh(claude, session):
    assert (await claude.ask(resume_session=session)).cost_usd == ONE_CALL_USD
    assert claude.meter.session_id not in (None, session)


async def test_a_cancelled_attempt_has_its_tokens_and_can_be_resumed(claude):
    claude.will_call("Bash", {"contains": "STALL", "delay": 300}, command="echo STALL")
    attempt = asyncio.create_task(claude.ask())
    async with asyncio.timeout(60):
        while len(claude.model.requests) < 2 or SpendTotal.of(claude.meter.spend).usage != ONE_CALL:
            await asyncio.wait([attempt], timeout=0.01)
            assert not attempt.done(), attempt.result()
    assert claude.meter.spend[0].cost_usd is None
    attempt.cancel()
    await asyncio.wait([attempt])
    assert SpendTotal.of(claude.meter.spend).usage == ONE_CALL
    claude.model.set_rules([])
    response = await claude.ask("again", resume_session=claude.meter.session_id)
    assert response.cost_usd == ONE_CALL_USD


async def test_a_model_that_never_answers_is_an_idle_timeout(claude):
    claude.model.set_rules([{"delay": 300}])
    failure = await claude.fail(idle_timeout=2)
    assert failure.code == FailureCode.TIMEOUT
    assert "claude printed nothing for 2 s" in failure.message


async def test_an_attempt_that_fails_midway_keeps_the_cost_of_its_earlier_calls(claude):
    claude.will_call("Bash", {"contains": "BREAK", "status": 400}, command="echo BREAK")
    assert (await claude.fail()).code == FailureCode.STEP_FAILED
    total = SpendTotal.of(claude.meter.spend)
    assert (total.usage, total.cost_usd) == (ONE_CALL, ONE_CALL_USD)


async def test_a_background_subagent_is_waited_for_and_costed(claude):
    subagent = {"contains": "SUBTASK", "text": "FINDINGS", "delay": 0.3}
    summary = {"contains": "FINDINGS", "text": "All done"}
    claude.will_call("Agent", summary, subagent, description="d", prompt="SUBTASK")
    response = await claude.ask()
    assert response.text == "All done"
    assert response.usage.output_tokens == 20 * len(claude.model.requests)


async def test_a_401_that_lasts_is_an_authentication_failure(claude):
    claude.model.set_rules([{"status": 401}])
    assert (await claude.fail()).code == FailureCode.AUTHENTICATION
    assert len(claude.model.requests) <= 5


@pytest.mark.parametrize("status", [401, 429])
async def test_claude_gets_over_a_brief_refusal_within_its_attempt(claude, status):
    claude.model.set_rules([{"status": status}])
    attempt = asyncio.create_task(claude.ask())
    while not (claude.model.requests or attempt.done()):
        await asyncio.wait([attempt], timeout=0.01)
    claude.model.set_rules([])
    assert (await attempt).text == "ok"


async def test_a_background_shell_is_ended_with_the_step_and_the_conversation_is_whole(claude):
    reply = {"contains": "running in background", "text": "THE-REPLY"}
    claude.will_call("Bash", reply, command="sleep 300", run_in_background=True)
    assert (await claude.ask(tools=["Bash"], idle_timeout=30)).text == "THE-REPLY"
    assert len(claude.model.requests) == 2
    await claude.ask("again", resume_session=claude.meter.session_id)
    assert "THE-REPLY" in claude.sent()


async def test_a_last_reply_that_goes_over_the_budget_is_kept(claude):
    response = await claude.ask(max_budget_usd=0.00001)
    assert (response.text, response.cost_usd) == ("ok", ONE_CALL_USD)


@pytest.mark.parametrize("billing", ["api", "subscription"])
async def test_no_login_is_an_authentication_failure(claude, billing):
    del claude.env["ANTHROPIC_API_KEY"]
    failure = await claude.fail(billing=billing)
    assert failure.code == FailureCode.AUTHENTICATION
    assert "not logged in" in failure.message.lower()


async def test_a_rate_limit_fails_at_once_with_the_time_that_the_server_gave(claude):
    claude.model.set_rules([{"status": 429, "headers": {"retry-after": "30"}}])
    earliest = datetime.now(UTC) + timedelta(seconds=30)
    failure = await claude.fail()
    assert failure.code == FailureCode.RATE_LIMIT
    assert earliest <= failure.retry_at <= datetime.now(UTC) + timedelta(seconds=40)
    assert len(claude.model.requests) == 1


async def test_a_plans_usage_limit_gives_its_reset_time(claude):
    reset = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=2)
    limit = {"status": "rejected", "representative-claim": "five_hour"}
    limit["reset"] = str(int(reset.timestamp()))
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    claude.model.set_rules([{"status": 429, "headers": headers}])
    del claude.env["ANTHROPIC_API_KEY"]
    claude.env |= SUBSCRIBED
    failure = await claude.fail()
    assert (failure.code, failure.retry_at) == (FailureCode.RATE_LIMIT, reset)


async def test_extra_usage_is_a_rate_limit_unless_it_is_allowed(claude):
    reset = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=2)
    limit = {"status": "rejected", "representative-claim": "five_hour", "overage-status": "allowed"}
    limit["reset"] = str(int(reset.timestamp()))
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    claude.model.set_rules([{"headers": headers}])
    del claude.env["ANTHROPIC_API_KEY"]
    claude.env |= SUBSCRIBED
    failure = await claude.fail()
    assert (failure.code, failure.retry_at) == (FailureCode.RATE_LIMIT, reset)
    assert (await claude.ask(allow_overage=True)).text == "ok"


async def test_another_api_error_is_a_plain_failure_in_claudes_words(claude):
    claude.model.set_rules([{"status": 400}])
    failure = await claude.fail()
    assert failure.code == FailureCode.STEP_FAILED
    assert "scripted error 400" in failure.message
