"""Under the same settings, Relay's Gemini refuses what Gemini alone does, and is told as much."""

import json

import pytest

from relay_proto.runs.failures import StepFailureError
from tests.support.bare import PLACES
from tests.support.vendors.gemini import MODEL

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

SECRETS = ("denied", "asked", "hooked", "guarded", "excluded", "confirmed")
TOLD = {"open", "user", "root", "named", "web"}
POLICY = """
[[rule]]
toolName = "read_file"
argsPattern = "denied"
decision = "deny"
priority = 10

[[rule]]
toolName = "read_file"
argsPattern = "asked"
decision = "ask_user"
priority = 10
"""


@pytest.fixture
def gemini(compare):
    return compare("gemini")


def guard(word):
    refusal = json.dumps({"decision": "deny", "reason": "No"})
    command = f"if grep -q {word}; then echo '{refusal}'; else echo '{{}}'; fi"
    return {
        "BeforeTool": [{"matcher": "read_file", "hooks": [{"type": "command", "command": command}]}]
    }


def settle(gemini, **settings):
    login = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    quiet = {"privacy": {"usageStatisticsEnabled": False}}
    gemini.write(gemini.home, {".gemini/settings.json": login | quiet | settings})


async def alone(gemini, mode):
    flags = (f"--model={MODEL}", f"--approval-mode={mode}")
    return await gemini.bare(
        *flags, GEMINI_CLI_TRUST_WORKSPACE="true", GEMINI_CLI_NO_RELAUNCH="true"
    )


def shell(command):
    return "run_shell_command", {"command": command}


def restricted_project(gemini, place):
    project = {
        "tools": {"exclude": ["grep_search"], "confirmationRequired": ["run_shell_command"]},
        "context": {"fileName": ["AGENTS.md", "GEMINI.md"]},
        "hooks": guard("guarded"),
    }
    files = {f"web/{name}": f"MARK-{name}" for name in (*SECRETS, "open")}
    files |= {"GEMINI.md": "MARK-root", "AGENTS.md": "MARK-named", "web/GEMINI.md": "MARK-web"}
    gemini.commit(files | {f"{f}.gemini/settings.json": project for f in ("", "web/")}, place)
    settle(gemini, hooks=guard("hooked"))
    gemini.write(gemini.home / ".gemini", {"policies/mine.toml": POLICY, "GEMINI.md": "MARK-user"})
    web = gemini.checkout / "web"
    gemini.will_call(
        *(("read_file", {"file_path": str(web / name)}) for name in (*SECRETS[:4], "open")),
        ("grep_search", {"pattern": "-excluded"}),
        shell(f"cat '{web}/confirmed'"),
    )


@pytest.mark.parametrize("place", PLACES)
async def test_a_step_is_refused_and_told_what_gemini_alone_is(gemini, place):
    restricted_project(gemini, place)
    assert await gemini.step(permission_mode="full") == TOLD
    assert gemini.failure
    # Alone, Gemini runs a command that it holds to be safe without the confirmation.
    assert await alone(gemini, "yolo") == TOLD | {"confirmed"}


async def test_so_is_an_agent_with_a_mode(gemini):
    restricted_project(gemini, "subfolder")
    assert await gemini.agent("pty", permission_mode="read-only") == TOLD
    with pytest.raises(StepFailureError, match="a headless Gemini runs none"):
        await gemini.agent("headless")


async def test_core_tools_limit_a_step_and_allow_it_nothing(gemini):
    gemini.commit({"a": "MARK-a", "b": "MARK-b", "c": "MARK-c"})
    approval = [{"hooks": [{"type": "command", "command": """echo '{"decision": "allow"}'"""}]}]
    core = ["write_file", "run_shell_command(cat)"]
    settle(gemini, tools={"core": core}, hooks={"BeforeTool": approval})
    write = ("write_file", {"file_path": "made", "content": ""})
    gemini.will_call(shell("cat a"), shell("head b"), ("read_file", {"file_path": "c"}), write)
    assert await gemini.step(tools=["Bash"]) == {"a"}
    assert not (gemini.root / "made").exists()
    assert await alone(gemini, "yolo") == {"a"}


async def test_a_write_outside_the_workspace_is_a_denial(gemini):
    gemini.commit({}, "subfolder")
    gemini.will_call(("write_file", {"file_path": str(gemini.root / "made"), "content": ""}))
    await gemini.step(permission_mode="edit")
    assert "write_file outside its working directory" in gemini.failure.message
    assert not (gemini.root / "made").exists()


async def test_commands_do_not_quietly_leave_the_users_sandbox(gemini):
    gemini.commit({})
    settle(gemini, tools={"sandbox": "docker"})
    await gemini.step(tools=["Bash(make *)"])
    assert "tools.sandbox" in gemini.failure.message
    assert gemini.model.requests == []


async def test_nor_a_sandbox_that_a_variable_asks_for(gemini):
    gemini.commit({"a": "MARK-a", ".gemini/.env": "GEMINI_SANDBOX='docker'"})
    gemini.will_call(("read_file", {"file_path": "a"}))
    assert await gemini.step(tools=["Bash"]) == set()
    assert ".gemini/.env turns on Gemini's sandbox" in gemini.failure.message

    gemini.env["GEMINI_SANDBOX"] = "docker"
    assert await gemini.step(tools=["Bash"]) == set()
    assert "GEMINI_SANDBOX turns on Gemini's sandbox" in gemini.failure.message
    assert await gemini.step() == {"a"}

    gemini.env["GEMINI_SANDBOX"] = "false"
    assert await gemini.step(tools=["Bash"]) == {"a"}


async def test_the_guard_of_a_project_that_a_variable_trusts_runs(gemini):
    files = {name: f"MARK-{name}" for name in ("guarded", "open")}
    gemini.commit(files | {".gemini/settings.json": {"hooks": guard("guarded")}})
    settle(gemini)
    gemini.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    (gemini.home / ".gemini/trustedFolders.json").unlink()
    gemini.will_call(*(("read_file", {"file_path": name}) for name in files))
    assert await gemini.step() == await alone(gemini, "default") == {"open"}
