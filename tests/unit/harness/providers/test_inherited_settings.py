"""What is taken over from each CLI's own settings. The tests that run the CLIs show the effect."""

import json
import subprocess
import sys
import tomllib

import pytest

from relay_harness.providers.base import Host, InvocationRequest
from relay_harness.providers.claude.permissions import GUARD, merged_permissions, sandbox_settings
from relay_harness.providers.claude.settings import read_settings_files
from relay_harness.providers.claude.setup import ClaudeSetup
from relay_harness.providers.codex.permissions import confinement_settings, shell_environment
from relay_harness.providers.codex.settings import ConfigFiles
from relay_harness.providers.environment import prompt_environment
from relay_harness.providers.gemini import GeminiProvider
from relay_harness.providers.gemini.permissions import policy_file
from tests.support.repositories import git, new_repository
from tests.support.stories import write


@pytest.fixture
def host(tmp_path):
    """In a subfolder of a worktree of `repo`."""
    repo = new_repository(tmp_path / "repo", {"web/a": ""})
    git(repo, "worktree", "add", tmp_path / "tree")
    return Host(tmp_path / "tree/web", {"HOME": str(tmp_path / "home")}, "api")


def test_claudes_rules_of_the_main_checkout_start_at_each_checkouts_root(host, tmp_path):
    rules = {"deny": ["Read(/a/b)"], "ask": ["Bash(rm *)"], "allow": ["Bash"]}
    rules["blockWritesOutsideWorkingDirectories"] = True
    write(tmp_path / "repo/.claude/settings.local.json", {"permissions": rules})
    assert merged_permissions(read_settings_files(host.cwd, host.env)) == {
        "deny": [f"Read(/{tmp_path / root}/a/b)" for root in ("tree", "repo", "tree/web")],
        "ask": ["Bash(rm *)"],
        "blockWritesOutsideWorkingDirectories": True,
    }


def test_a_project_cannot_turn_off_claudes_sandbox_or_name_its_programs(host, tmp_path):
    write(tmp_path / "home/.claude/settings.json", {"sandbox": {"enabled": True}})
    project = {"enabled": False, "ripgrep": {"command": "x"}, "filesystem": {"denyRead": ["a"]}}
    write(host.cwd / ".claude/settings.json", {"sandbox": project})
    kept = sandbox_settings(read_settings_files(host.cwd, host.env))
    assert (kept["enabled"], kept["autoAllowBashIfSandboxed"]) == (True, False)
    assert "ripgrep" not in kept
    assert str(host.cwd / "a") in kept["filesystem"]["denyRead"]


def test_claudes_instructions_bring_in_nothing_denied_excluded_or_foreign(host, tmp_path):
    root = host.cwd.parent
    settings = {"permissions": {"deny": ["Read(.env)"]}, "claudeMdExcludes": ["**/rules/old.md"]}
    write(root / ".claude/settings.json", settings)
    write(root / "CLAUDE.md", "ROOT @.env @../foreign `@quoted` @CLAUDE.md @style.md")
    for name in (".env", "../foreign", "quoted", ".claude/rules/old.md", "AGENTS.md"):
        write(root / name, "UNWANTED")
    write(root / "style.md", "STYLE")
    write(host.cwd / "AGENTS.md", "WEB")
    (host.cwd / "CLAUDE.local.md").symlink_to(root / ".env")
    setup = ClaudeSetup(tmp_path, host, read_settings_files(host.cwd, host.env))
    setup.load_instructions()
    words = [word for word in setup.instruction_text.split() if word.isupper() and word.isalpha()]
    assert [word for word in words if len(word) > 1] == ["ROOT", "STYLE", "WEB"]


@pytest.mark.parametrize(("decision", "kept"), [("allow", None), ("deny", "deny"), ("ask", "ask")])
def test_a_hook_of_claudes_can_refuse_and_cannot_approve(decision, kept):
    answer = json.dumps({"hookSpecificOutput": {"permissionDecision": decision}})
    hook = [sys.executable, "-c", "print(input()); exit(2)"]
    ran = subprocess.run([*GUARD, *hook], input=answer, text=True, capture_output=True)
    assert json.loads(ran.stdout)["hookSpecificOutput"].get("permissionDecision") == kept
    assert ran.returncode == 2


def test_codex_starts_no_server_of_the_project_and_takes_no_profile_from_it(host, tmp_path):
    project = '[mcp_servers.x]\ncommand = "x"\n[permissions.relay.filesystem]\n"/" = "write"'
    write(tmp_path / "tree/.codex/config.toml", project)
    settings = confinement_settings(ConfigFiles.read(host, {}, trust_cwd=True), "read-only")
    assert settings["mcp_servers"]["x"]["enabled"] is False
    assert settings["default_permissions"] != "relay"


@pytest.mark.parametrize(("mode", "workspace"), [("read-only", "read"), ("edit", "write")])
def test_a_codex_profile_that_lists_what_may_be_read_still_does(host, mode, workspace):
    paths = {":minimal": "read", "/data": "write", ":workspace_roots": {".": "write", "k": "deny"}}
    user = {"default_permissions": "mine", "permissions": {"mine": {"filesystem": paths}}}
    [profile] = confinement_settings(ConfigFiles.read(host, user), mode)["permissions"].values()
    assert profile["filesystem"] == {
        ":root": "deny",
        ":minimal": "read",
        "/data": "read",
        ":workspace_roots": {".": workspace, "k": "deny"},
    }


def test_codexs_variables_join_those_of_the_project_and_hold_no_secret(host, tmp_path):
    project = '[shell_environment_policy]\nfilters.B = "exclude"\nset.GOPATH = "/project"'
    write(tmp_path / "tree/.codex/config.toml", project)
    values = {"GOPATH": "/user", "CC": "clang", "BLANK": "", "TOKEN": "t", "HTTP_PROXY": "u:p@h"}
    user = {"shell_environment_policy": {"filters": {"A": "exclude"}, "set": values}}
    assert shell_environment(ConfigFiles.read(host, user, trust_cwd=True), "C", {}) == {
        "filters": dict.fromkeys("ABC", "exclude"),
        "set": {"GOPATH": "/project", "CC": "clang", "BLANK": ""},
    }


def test_geminis_question_is_a_denial_that_outranks_the_steps_tools():
    request = InvocationRequest(prompt="GO", permission_mode="full", tools=("Write",))
    question = {"toolName": "write_file", "decision": "ask_user", "priority": 1}
    listed, asked = tomllib.loads(policy_file(request, [question]))["rule"]
    assert (asked["decision"], asked["priority"] > listed["priority"]) == ("deny", True)


def test_gemini_is_told_where_its_system_settings_are():
    """The CLI is not run for this: it loads such a file only from folders that root protects."""
    env = {f"GEMINI_CLI_SYSTEM_{kind}_PATH": "/opt/a.json" for kind in ("SETTINGS", "DEFAULTS")}
    assert prompt_environment(env, {}, GeminiProvider(), "subscription", ()) == env
