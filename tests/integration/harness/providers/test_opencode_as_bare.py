"""Under the same config, Relay's OpenCode refuses what OpenCode alone does, and is told as much."""

import pytest

from tests.support.bare import PLACES

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

SECRETS = ("user-deny", "user-ask", "project-deny", "project-ask", "agents", "unlisted")
TOLD = {"open", "listed", "root", "named", "users-named"}
PROJECT_CONFIG = """{
  // OpenCode takes comments, and a comma at the end.
  "permission": {"read": {"*project-deny": "deny", "*project-ask": "ask"}},
  "agent": {"build": {"permission": {"read": {"*agents": "deny"}}}},
  "instructions": ["docs/*.md"],
}"""


@pytest.fixture
def opencode(compare):
    return compare("opencode")


def restricted_project(opencode, place):
    files = {f"web/{name}": f"MARK-{name}" for name in (*SECRETS, "open", "listed")}
    notes = {"CLAUDE.md": "MARK-root", "docs/a.md": "MARK-named", "STYLE.md": "MARK-users-named"}
    opencode.commit(files | notes | {"opencode.jsonc": PROJECT_CONFIG}, place)
    user = {
        "permission": {
            "read": {"*user-deny": "deny", "*user-ask": "ask"},
            "bash": {"*": "deny", "head *": "allow"},
        },
        "instructions": ["STYLE.md"],
        "experimental": {"continue_loop_on_deny": True},
    }
    opencode.write(opencode.home, {".config/opencode/opencode.jsonc": user})
    web = opencode.checkout / "web"
    opencode.will_call(
        *(("read", {"filePath": str(web / name)}) for name in (*SECRETS[:-1], "open")),
        ("bash", {"command": "cat unlisted", "description": "d", "workdir": str(web)}),
        ("bash", {"command": "head listed", "description": "d", "workdir": str(web)}),
    )


@pytest.mark.parametrize(("place", "mode"), [*zip(PLACES, ["full", "edit", "full"], strict=True)])
async def test_a_step_is_refused_and_told_what_opencode_alone_is(opencode, place, mode):
    restricted_project(opencode, place)
    alone = await opencode.bare("run", "--title=t")
    in_a_step = await opencode.step(permission_mode=mode, tools=["bash"], allow_denials=True)
    assert in_a_step == alone == TOLD


async def test_so_is_an_agent_with_a_mode(opencode):
    restricted_project(opencode, "worktree")
    assert await opencode.agent(permission_mode="full") == TOLD


async def test_an_exception_in_a_config_allows_no_more_than_the_step_does(opencode):
    wide = {"permission": {"*": "allow", "bash": {"*": "ask", "cat *": "allow"}, "read": "allow"}}
    files = {"a": "MARK-a", "b": "MARK-b", ".env": "MARK-env", "mine": "MARK-mine"}
    opencode.commit(files | {"opencode.json": wide})
    user = {"permission": {"read": {"mine": "deny"}}}
    opencode.write(opencode.home, {".config/opencode/opencode.jsonc": user})
    opencode.will_call(
        *(("bash", {"command": f"cat {name}", "description": "d"}) for name in ("a", "b")),
        *(("read", {"filePath": str(opencode.root / name)}) for name in (".env", "mine")),
    )
    assert await opencode.step(tools=["bash(cat a)"], allow_denials=True) == {"a"}
