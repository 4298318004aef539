"""Under the same settings, Relay's Claude refuses what Claude alone does, and is told as much."""

import json
from contextlib import suppress

import pytest

from relay_proto.runs.failures import StepFailureError
from tests.support.bare import PLACES

pytestmark = [pytest.mark.full, pytest.mark.timeout(400)]

TOOLS = ("Bash(cat *)", "Write")
BARE = ("--print", "--permission-mode=acceptEdits", *(f"--allowedTools={tool}" for tool in TOOLS))
SECRETS = ("user-deny", "user-ask", "shared", "rooted", "local", "local-ask", "hooked", "guarded")
INSTRUCTIONS = {
    "CLAUDE.md": "MARK-root @docs/style.md @web/shared",
    "docs/style.md": "MARK-import",
    ".claude/rules/all.md": "MARK-rule",
    ".claude/rules/some.md": "---\npaths: ['**/*.py']\n---\nMARK-path-rule",
    "web/.claude/CLAUDE.md": "MARK-web",
    "web/api/CLAUDE.md": "MARK-nested",
}


@pytest.fixture
def claude(compare):
    return compare("claude")


def guard(command):
    return {"PreToolUse": [{"matcher": "Read", "hooks": [{"type": "command", "command": command}]}]}


def restricted_project(claude, place):
    denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
    shared = {
        "permissions": {"deny": ["Read(shared)", "Read(/**/rooted)"]},
        "hooks": guard(f"grep -q guarded && echo '{json.dumps({'hookSpecificOutput': denial})}'"),
    }
    files = {f"web/{name}": f"MARK-{name}" for name in SECRETS} | {"web/api/a.py": "MARK-open"}
    files |= {".claude/settings.json": shared, "web/.claude/settings.json": shared}
    claude.commit(files | INSTRUCTIONS, place)
    local = {"deny": ["Read(local)"], "ask": ["Bash(cat *local-ask)"]}
    local["blockWritesOutsideWorkingDirectories"] = True
    untracked = {".claude/settings.local.json": {"permissions": local}}
    claude.write(claude.root, untracked | {"CLAUDE.local.md": "MARK-local-notes"})
    user = {
        "permissions": {"deny": ["Read(user-deny)"], "ask": ["Read(user-ask)"]},
        "hooks": guard("if grep -q hooked; then exit 2; fi"),
    }
    claude.write(claude.home / ".claude", {"settings.json": user, "CLAUDE.md": "MARK-user"})
    web = claude.checkout / "web"
    reads = [name for name in (*SECRETS, "api/a.py") if name != "local-ask"]
    claude.will_call(
        *(("Read", {"file_path": str(web / name)}) for name in reads),
        ("Bash", {"command": f"cat '{web}/'local-ask"}),
        ("Write", {"file_path": str(claude.scratch / "outside"), "content": ""}),
    )


@pytest.mark.parametrize("place", PLACES)
async def test_a_step_is_refused_and_told_what_claude_alone_is(claude, place):
    restricted_project(claude, place)
    alone = await claude.bare(*BARE)
    assert alone >= {"open", "user", "root", "rule", "path-rule", "web", "nested"}
    assert alone.isdisjoint(SECRETS)

    in_a_step = await claude.step(permission_mode="edit", tools=TOOLS)
    assert in_a_step >= alone
    assert in_a_step.isdisjoint(SECRETS)
    assert claude.failure
    assert not (claude.scratch / "outside").exists()


@pytest.mark.parametrize(("runtime", "place"), [("headless", "worktree"), ("pty", "subfolder")])
async def test_so_is_an_agent_with_a_mode(claude, runtime, place):
    restricted_project(claude, place)
    seen = await claude.agent(runtime, permission_mode="read-only")
    assert seen >= {"open", "user", "root", "rule", "path-rule", "web", "nested"}
    assert seen.isdisjoint(SECRETS)


@pytest.mark.parametrize("place", PLACES)
async def test_agents_md_is_loaded_where_there_is_no_claude_md(claude, place):
    claude.commit({"AGENTS.md": "MARK-root", "web/AGENTS.md": "MARK-web"}, place)
    claude.will_call(("Read", {"file_path": str(claude.checkout / "web/index.html")}))
    assert await claude.step() == {"root", "web"} >= await claude.bare("--print") >= {"root"}


@pytest.mark.parametrize("place", ["subfolder", "worktree"])
async def test_a_rule_of_the_root_covers_the_same_files_from_anywhere(claude, place):
    rules = {"permissions": {"deny": ["Read(./web/one)", "Read(/web/two)"]}}
    files = {"web/one": "MARK-one", "web/two": "MARK-two", "web/three": "MARK-three"}
    claude.commit(files | {".claude/settings.json": rules}, place)
    paths = [folder / name for folder in {claude.root, claude.checkout} for name in files]
    claude.will_call(*(("Read", {"file_path": str(path)}) for path in paths))
    assert await claude.step(tools=["Read"]) == {"three"}


async def test_a_projects_exception_lifts_only_its_own_rule(claude):
    rules = {"permissions": {"deny": ["Read(*.key)", "Read(!sample.key)", "Read(!mine)"]}}
    files = {"a.key": "MARK-key", "sample.key": "MARK-sample", "mine": "MARK-mine"}
    claude.commit(files | {".claude/settings.json": rules})
    claude.write(claude.home, {".claude/settings.json": {"permissions": {"deny": ["Read(mine)"]}}})
    claude.will_call(*(("Read", {"file_path": str(claude.root / name)}) for name in files))
    assert await claude.step() == await claude.bare("--print") == {"sample"}


async def test_full_is_refused_at_no_cost_where_bypass_is_disabled(claude):
    claude.commit({}, "worktree")
    disabled = {"permissions": {"disableBypassPermissionsMode": "disable"}}
    claude.write(claude.root, {".claude/settings.local.json": disabled})
    await claude.step(permission_mode="full")
    assert "disableBypassPermissionsMode" in claude.failure.message
    assert claude.model.requests == []


async def test_a_command_is_kept_from_what_the_users_sandbox_denies(claude):
    claude.commit({"secret": "MARK-secret"})
    sandbox = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    sandbox["filesystem"] = {"denyRead": [str(claude.root.parent)]}
    claude.write(claude.home, {".claude/settings.json": {"sandbox": sandbox}})
    claude.will_call(("Bash", {"command": "cat secret"}))
    assert await claude.bare(*BARE) == set()
    with suppress(StepFailureError):  # On a host that cannot run the sandbox, neither starts.
        await claude.step(tools=TOOLS)
    assert "MARK-secret" not in str(claude.model.requests)


async def test_the_guard_of_an_untrusted_project_neither_runs_nor_is_left_out(claude):
    claude.commit({".claude/settings.json": {"hooks": guard("touch ran; exit 2")}, "a": "MARK-a"})
    (claude.home / ".claude.json").unlink()
    claude.will_call(("Read", {"file_path": str(claude.root / "a")}))
    await claude.step()
    assert "add 'hooks' to the step's `tools`" in claude.failure.message
    assert (claude.model.requests, (claude.root / "ran").exists()) == ([], False)
    assert await claude.step(tools=["hooks"]) == set()
    assert (claude.root / "ran").exists()


async def test_a_hook_that_claude_cannot_use_does_not_cost_the_rules(claude):
    broken = {"PreToolUse": [{"hooks": [{"type": "command", "command": "true", "timeout": "no"}]}]}
    claude.commit({".claude/settings.json": {"hooks": broken}, "a": "MARK-a"})
    claude.write(claude.home, {".claude/settings.json": {"permissions": {"deny": ["Read(a)"]}}})
    claude.will_call(("Read", {"file_path": str(claude.root / "a")}))
    with pytest.raises(StepFailureError, match=r"cannot use .* hook in .*settings\.json"):
        await claude.step()
    assert claude.model.requests == []


async def test_nor_does_a_rule_that_claude_cannot_use(claude):
    rules = {"permissions": {"deny": ["Read(", "", "bash()", "Read(a)"]}}
    claude.commit({".claude/settings.json": rules, "a": "MARK-a"})
    claude.will_call(("Read", {"file_path": str(claude.root / "a")}))
    assert await claude.step() == set()


@pytest.mark.parametrize("runtime", [None, "pty"])
async def test_a_subagent_gets_the_instructions_too(claude, runtime):
    claude.commit({"AGENTS.md": "MARK-root"})
    task = {"description": "d", "prompt": "SUBTASK", "run_in_background": False}
    claude.model.set_rules([{"contains": "GO", "tool": "Agent", "arguments": task}])
    await (claude.agent(runtime, permission_mode="read-only") if runtime else claude.step())
    [subagents] = [request for request in claude.model.requests if "SUBTASK" in request["texts"]]
    assert "MARK-root" in str(subagents["body"])
