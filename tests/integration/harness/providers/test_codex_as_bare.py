"""Under the same config, Relay's Codex refuses what Codex alone does, and is told as much."""

import asyncio
import json

import pytest

from tests.support.bare import PLACES
from tests.support.vendors.codex import tool_rule

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

BARE = ("exec", "--config=approval_policy='never'", "-")
TOLD = {"open", "user", "root", "fallback", "developer"}
USER_CONFIG = """
default_permissions = "mine"
project_doc_fallback_filenames = ["NOTES.md"]
shell_environment_policy.exclude = ["JAVA_HOME"]

[permissions.mine]
extends = ":workspace"
filesystem.":workspace_roots" = {{"{web}denied" = "deny"}}
"""
USER_RULES = """
prefix_rule(["head"], decision="forbidden")
prefix_rule(["tail"], decision="prompt")
prefix_rule(["touch"], decision="allow")
"""
APPLE_GIT = (
    "git: error: couldn't create cache file '/var/folders/x/T/xcrun_db-a1' "
    "(errno=Operation not permitted)"
)


@pytest.fixture
def codex(compare):
    return compare("codex")


def configure(codex, text):
    file = codex.home / ".codex/config.toml"
    file.write_text(file.read_text().replace("\n[", f"\n{text}\n[", 1))


def will_run(codex, *commands):
    rules = [tool_rule("", "exec_command", {"cmd": command}) for command in commands]
    codex.will_call(*((rule["tool"], rule["arguments"]) for rule in rules))


def restricted_project(codex, place):
    server = (
        f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{codex.scratch}/served"]\nrequired = false'
    )
    files = {f"web/{name}": f"MARK-{name}\n" for name in ("denied", "forbidden", "asked", "open")}
    files |= {
        "AGENTS.md": "MARK-root",
        "web/NOTES.md": "MARK-fallback",
        ".codex/config.toml": f'developer_instructions = "MARK-developer"\n{server}',
        ".codex/rules/a.rules": 'prefix_rule(["sort"], decision="forbidden")',
    }
    codex.commit(files, place)
    web = "" if place == "subfolder" else "web/"
    configure(codex, USER_CONFIG.format(web=web))
    codex.write(codex.home / ".codex", {"rules/a.rules": USER_RULES, "AGENTS.md": "MARK-user"})
    codex.env["JAVA_HOME"] = "MARK-variable"
    will_run(
        codex,
        f"cat {web}denied {web}open; printenv JAVA_HOME",
        f"head {web}forbidden",
        f"tail {web}asked",
        f"sort {web}forbidden",
    )
    return TOLD if place == "subfolder" else TOLD - {"fallback"}


@pytest.mark.parametrize(
    ("place", "mode"), [*zip(PLACES, ["full", "read-only", "edit"], strict=True)]
)
async def test_a_step_is_refused_and_told_what_codex_alone_is(codex, place, mode):
    told = restricted_project(codex, place)
    in_a_step = await codex.step(permission_mode=mode, system_prompt="Be brief")
    assert "rules or hooks refused" in codex.failure.message
    assert not (codex.scratch / "served").exists()
    assert in_a_step == told
    # Alone, under a profile that denies a path, Codex takes a writable subfolder for the root.
    assert await codex.bare(*BARE) == (told - {"root"} if place == "subfolder" else told)
    assert (codex.scratch / "served").exists()


@pytest.mark.parametrize(("runtime", "place"), [("headless", "worktree"), ("pty", "subfolder")])
async def test_so_is_a_read_only_agent_and_it_starts_no_server(codex, runtime, place):
    told = restricted_project(codex, place)
    seen = await codex.agent(runtime, permission_mode="read-only", instructions="Be brief")
    assert not (codex.scratch / "served").exists()
    assert seen == told


async def test_a_rule_that_allows_a_command_does_not_lift_an_agents_sandbox(codex):
    restricted_project(codex, "root")
    will_run(codex, "touch made")
    await codex.agent(permission_mode="read-only")
    assert not (codex.root / "made").exists()


async def trust_the_hooks(codex):
    """Record in the config what Codex records when a person trusts them."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    server = await asyncio.create_subprocess_exec("codex", "app-server", env=codex.env, **pipes)
    for id, method, params in [
        (1, "initialize", {"clientInfo": {"name": "test", "version": "1"}}),
        (2, "hooks/list", {"cwds": [str(codex.root)]}),
    ]:
        server.stdin.write(
            json.dumps({"id": id, "method": method, "params": params}).encode() + b"\n"
        )
    while (answer := json.loads(await server.stdout.readline())).get("id") != 2:
        pass
    await server.communicate(b"")
    for hook in answer["result"]["data"][0]["hooks"]:
        with (codex.home / ".codex/config.toml").open("a") as file:
            file.write(f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')


async def test_of_the_trusted_hooks_only_those_that_can_refuse_a_call_run(codex):
    def hook(command):
        return [{"hooks": [{"type": "command", "command": command}]}]

    refuse = "if grep -q 'cat {}'; then echo no >&2; exit 2; fi".format
    codex.commit({name: f"MARK-{name}" for name in "abc"})
    hooks = {"PreToolUse": hook(refuse("a")), "Stop": hook(f"touch {codex.scratch}/stopped")}
    codex.write(codex.home / ".codex", {"hooks.json": {"hooks": hooks}})
    configure(codex, f'[[hooks.PreToolUse]]\nhooks = [{{type="command", command="{refuse("b")}"}}]')
    await trust_the_hooks(codex)
    will_run(codex, "cat a", "cat b", "cat c")
    assert await codex.step() == await codex.agent(permission_mode="read-only") == {"c"}
    assert codex.failure
    assert not (codex.scratch / "stopped").exists()
    assert await codex.bare(*BARE) == {"c"}


async def test_commands_find_the_programs_on_the_steps_path(codex):
    codex.commit({})
    codex.write(codex.home, {".profile": "PATH=/usr/bin:/bin", "tools/mine": "echo MARK-found"})
    (codex.home / "tools/mine").chmod(0o755)
    codex.env["PATH"] += f":{codex.home}/tools"
    will_run(codex, "mine")
    assert await codex.step() == await codex.agent() == {"found"}


async def test_commands_get_the_path_and_the_account_that_the_config_sets(codex):
    codex.commit({})
    codex.write(codex.home, {"tools/mine": "echo MARK-found"})
    (codex.home / "tools/mine").chmod(0o755)
    path = f"{codex.env['PATH']}:{codex.home}/tools"
    chosen = f'{{PATH = "{path}", AWS_PROFILE = "MARK-chosen", KUBECONFIG = ""}}'
    configure(codex, f"allow_login_shell = false\nshell_environment_policy.set = {chosen}")
    codex.env |= {"AWS_PROFILE": "MARK-exported", "KUBECONFIG": "MARK-blanked"}
    will_run(codex, "mine; printenv AWS_PROFILE KUBECONFIG")
    assert await codex.step() == await codex.bare(*BARE) == {"found", "chosen"}


@pytest.mark.parametrize("runtime", [None, "headless", "pty"])
async def test_the_mode_outranks_a_wider_sandbox_in_the_configs(codex, runtime):
    wide = 'sandbox_mode = "danger-full-access"'
    codex.commit({".codex/config.toml": wide, "a": "MARK-a\n"})
    configure(codex, wide)
    will_run(codex, "touch made; cat a")
    run = codex.agent(runtime, permission_mode="read-only") if runtime else codex.step()
    assert await run == {"a"}
    assert not (codex.root / "made").exists()


@pytest.mark.parametrize("has_rules", [False, True])
async def test_a_step_can_edit_in_a_folder_with_brackets_in_its_name(codex, has_rules):
    codex.commit({"app/[slug]/page": ""})
    codex.cwd = codex.root / "app/[slug]"
    if has_rules:
        codex.write(codex.home / ".codex", {"rules/a.rules": USER_RULES})
    will_run(codex, "echo > made")
    await codex.step(permission_mode="edit")
    assert (codex.cwd / "made").exists()


async def test_the_complaint_of_apples_git_is_no_denial_and_hides_none(codex):
    codex.commit({"complaint": f"{APPLE_GIT}\n"})
    will_run(codex, "cat complaint >&2; git grep absent", *["cat complaint; false"] * 3)
    await codex.step()
    assert codex.failure is None
    will_run(codex, "cat complaint >&2; touch made")
    await codex.step()
    assert "was denied a command" in codex.failure.message


@pytest.mark.parametrize("mode", ["edit", "full"])
async def test_rules_do_not_cost_a_step_in_a_subfolder_the_roots_instructions(codex, mode):
    codex.commit({"AGENTS.md": "MARK-root", "web/AGENTS.md": "MARK-web"}, "subfolder")
    codex.write(codex.home / ".codex", {"rules/a.rules": USER_RULES})
    assert await codex.step(permission_mode=mode) == await codex.bare(*BARE) == {"root", "web"}
