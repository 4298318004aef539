"""`relay planrelay`, `relay workspace`, and the SDK under them."""

import asyncio
import json
import signal
import tomllib

import pytest

from relay import InvalidContract, NotAuthorized, PlanRelay, PlanRequired, RelayError
from tests.support.planrelay import MODERATED, MODERATOR, SETUP, A, B, contract
from tests.support.relay_http import Hosted, ok

AGENTS = ("--agent-a", "Backend:shop-api", "--agent-b", "Web:git@host:shop-web")


def test_create_lays_its_flags_over_a_template_a_preset_and_files_as_people_save_them(
    relay, tmp_path
):
    (tmp_path / "questions").write_bytes("\ufeffWhich size?\r\nWhich café?\r\n".encode())
    relay.json(
        "planrelay", "save-template", "../a b", "--from", "sign-in", *AGENTS, "--round-limit", 7
    )
    relay.json(
        "planrelay", "save-preset", "mobile", "--agent", "App:shop-app", "--client", "Cursor"
    )
    created = relay.json(
        *("planrelay", "create", "--from", "../a b", "--preset-b", "mobile", "--agent-b", "Phone"),
        *("--questions-to-settle", "@questions", "--guardrails", "@@all: be brief"),
        *("--moderator", "Architect", "--contract-author", B, "--max-questions-per-turn", 0),
    )
    assert (created["title"], created["round_limit"]) == ("Build sign-in", 7)
    assert created[B] == {"name": "Phone", "repo": "shop-app", "client": "Cursor"}
    assert [one["text"] for one in created["requirements"][1:]] == ["Which size?", "Which café?"]
    assert (created["guardrails"], created["max_questions_per_turn"]) == ("@all: be brief", 0)
    assert created["invitations"].keys() == {A, B, MODERATOR}

    [template] = relay.json("planrelay", "templates")["templates"]
    assert template[B]["repo"] == "git@host:shop-web"
    relay.json("planrelay", "delete-template", "../a b")
    relay.json("planrelay", "delete-preset", "mobile")
    assert relay.json("planrelay", "presets") == {"presets": []}
    assert "'sign-in'" in relay.refusal("planrelay", "create", "--from", "signin", exits=2)
    faults = relay.json("planrelay", "create", "--title", "x" * 201, *AGENTS, exits=2)["error"]
    assert [fault["path"] for fault in faults["errors"]] == ["title", "objective"]

    assert (
        "0 of 1 Relays"
        in relay.run("workspace", "set", "--plan", "starter", "--allowance", 1).stdout
    )
    assert (
        "Paste this into Web"
        in relay.run("planrelay", "create", "--from", "new-api", *AGENTS).stdout
    )
    assert "allowance" in relay.refusal(
        "planrelay", "create", "--from", "new-api", *AGENTS, exits=2
    )
    assert "new-api" in relay.run("planrelay", "templates").stdout
    refusal = relay.json("planrelay", "create", "--from", "mine", exits=2)["error"]
    assert refusal["code"] == "PLAN_REQUIRED"


def test_join_installs_a_seat_and_keeps_the_rest_of_the_file(relay, http, tmp_path):
    codes = {
        seat: one["code"] for seat, one in Hosted(http, **MODERATED).created["invitations"].items()
    }
    file = tmp_path / ".mcp.json"
    file.write_text("{broken")
    assert "is not JSON" in relay.refusal(
        "planrelay", "join", codes[A], "--client", "claude", "--install", exits=2
    )
    file.write_bytes('\ufeff{"mcpServers": {"café": {}},\r\n"x": 1}'.encode())
    token = relay.json("planrelay", "join", codes[A], "--client", "Claude Code", "--install")[
        "token"
    ]
    saved = json.loads(file.read_text())
    assert (saved["x"], list(saved["mcpServers"])) == (1, ["café", "planrelay"])
    assert saved["mcpServers"]["planrelay"]["headers"] == {"Authorization": f"Bearer {token}"}
    assert file.stat().st_mode & 0o777 == 0o600

    (toml := tmp_path / ".codex/config.toml").parent.mkdir()
    toml.write_bytes(
        b'\xef\xbb\xbf# Mine.\r\nmodel = "m"\r\n[mcp_servers.planrelay]\r\nurl = "old"\r\n'
    )
    for client in ("Claude Code", "Codex"):
        joining = ("planrelay", "join", codes[B], "--client", client, "--install")
        assert "add --replace" in relay.refusal(*joining, exits=2)
    assert json.loads(file.read_text()) == saved
    relay.json(*joining, "--replace")
    assert toml.read_text().startswith('# Mine.\nmodel = "m"')
    assert tomllib.loads(toml.read_text())["mcp_servers"]["planrelay"]["url"].endswith("/mcp")

    elsewhere = {"RELAY_HOME": str(tmp_path / "none")}
    url = relay.home.endpoint().url
    assert "--url" in relay.refusal("planrelay", "join", codes[MODERATOR], exits=2, **elsewhere)
    assert not (tmp_path / "none").exists()
    assert "--url" in relay.refusal("planrelay", "join", codes[MODERATOR][:-1], exits=3)
    printed = relay.run("planrelay", "join", codes[MODERATOR], "--url", url, **elsewhere).stdout
    assert json.loads(printed)["mcpServers"]["planrelay"]["url"] == f"{url}/mcp"
    assert "has been redeemed" in relay.refusal("planrelay", "join", codes[A], exits=2)


def test_the_owner_watches_steers_and_exports(relay, http, tmp_path):
    hosted = Hosted(http, title="Page\n\x1b[2Jthem", round_limit=1).join()
    id = hosted.id[:8]
    with relay.started("planrelay", "watch", id) as watching:
        assert watching.stdout.readline() == f"Relay {hosted.id}: Page \\x1b[2Jthem\n"
        ok(hosted.say(A, 1, "One.\x1b]0;x\x07\nRelay 1: agreed"))
        relay.json("planrelay", "note", id, "-Mind the cache.")
        ok(hosted.say(B, 2))
        assert relay.json("planrelay", "rounds", id, 2)["status"] == "discussing"
        ok(hosted.say(A, 3, converged=True))
        ok(hosted.say(B, 4, converged=True))
        concern = relay.json("planrelay", "concern", id, "No rollback.")["id"]
        hosted.agree()
        assert "'drafting'" in relay.refusal("planrelay", "authorize", id, "--implement", exits=2)
        relay.json("planrelay", "clear", id, concern)
        shown = watching.stdout.read()
        assert watching.wait() == 0
    order = ["│ One.\\x1b]0;x\\x07\n│ Relay 1: agreed", "│ -Mind the cache.", "Round 2: Contract"]
    order += ["Web accepts revision 1", f"Relay {hosted.id}: agreed (4 of 6 turns)"]
    assert sorted(order, key=shown.index) == order
    assert all(part in relay.run("planrelay", "show", id).stdout for part in order[:1] + order[-1:])

    printed = shown.partition("submits revision 1 (")[2].partition(")")[0]
    relay.json("planrelay", "authorize", id, "--implement", "--deploy", "--hash", printed)
    flags = relay.json("planrelay", "authorize", id, "--no-deploy")["authorizations"]
    assert flags == {"implement": True, "publish": False, "deploy": False}
    assert [
        t["id"] for t in relay.json("planrelay", "export", id, "--repo", "shop-web")["tasks"]
    ] == ["T2"]
    relay.run("planrelay", "export", id, "--out", "contract.md")
    assert "Authorized: implement." in (saved := (tmp_path / "contract.md").read_text())
    assert "\x1b" not in saved
    assert "agreed  4/6" in relay.run("planrelay", "list").stdout
    assert "Paste this into Web" in relay.run("planrelay", "invite", id, B).stdout
    relay.json("planrelay", "cancel", id)
    assert relay.json("planrelay", "watch", id, exits=1)["status"] == "cancelled"
    assert [row["status"] for row in relay.json("planrelay", "list")["relays"]] == ["cancelled"]


def test_ctrl_c_detaches_from_a_relay(relay, http):
    with relay.started("planrelay", "watch", Hosted(http).id) as watching:
        watching.stdout.readline()
        watching.send_signal(signal.SIGINT)
        assert watching.wait() == 130
        assert "The Relay goes on" in watching.stderr.read()


async def test_a_program_owns_a_relay_and_sits_in_it(relay):
    plans = PlanRelay()
    handle = await plans.create(**SETUP, **MODERATED)
    a, b, moderator = [await plans.join(one.code) for one in handle.invitations.values()]
    waiting = asyncio.create_task(handle.wait(60))
    await a.submit_turn(1, "Cursors.", questions=["Fine?"])
    [question] = (await b.get_task()).open_questions
    await b.submit_turn(2, "Yes.", answers={question.id: "Yes."}, converged=True)
    await a.submit_turn((await a.wait_for_turn(after=1)).turn, "Done.", converged=True)
    await moderator.clear_concern((await moderator.raise_concern("Hm.")).id)
    assert not (await a.preflight_contract({})).valid
    with pytest.raises(InvalidContract, match=r"coverage\.R1"):
        await a.submit_contract(contract(coverage={}))
    await a.submit_contract(contract())
    await b.review_contract((await b.get_contract()).hash, accept=True)

    assert (await waiting).status == "agreed"
    assert [turn.message for turn in await handle.turns(after=1)] == ["Yes.", "Done."]
    with pytest.raises(NotAuthorized):
        await handle.implement("claude:.", "codex:.")
    await handle.authorize(implement=True, hash=handle.view.contract_hash)
    with pytest.raises(RelayError, match="needs a git repository"):
        await handle.implement("claude:.", "codex:.")
    await plans.set_plan("starter")
    with pytest.raises(PlanRequired):
        await plans.presets()
