"""Relays under races and kills."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import pytest

from relay_cli.stack.state import Stack
from tests.support.faults import TWO_REPLICAS
from tests.support.planrelay import OWNER, SETUP, A, B
from tests.support.real_agents import processes_of
from tests.support.relay_http import Hosted, code_of, ok
from tests.support.repositories import git, new_repository
from tests.support.scripted_relay import TURNS, scripted_relay
from tests.support.stacks import CleanCli, eventually

RACERS = 12
with_two_replicas = pytest.mark.parametrize("rig", [TWO_REPLICAS], indirect=True)


@pytest.fixture
def workspace(rig, monkeypatch):
    monkeypatch.setenv("RELAY_WORKSPACE", f"relays-{os.urandom(4).hex()}")
    return os.environ["RELAY_WORKSPACE"]


@pytest.fixture
def gateways(rig, workspace):
    """A client of each."""
    with ExitStack() as clients:
        found = [clients.enter_context(rig.cli.http()) for _ in rig.every("gateway")]
        for http, name in zip(found, rig.every("gateway"), strict=True):
            http.base_url = f"http://127.0.0.1:{Stack.of(rig.cli.home).ports[name]}"
            http.headers["X-Relay-Workspace"] = workspace
        yield found


def race(gateways, request):
    """How many got each outcome."""
    start = Barrier(RACERS)

    def run(number):
        start.wait()
        answer = request(gateways[number % len(gateways)], number)
        return "ok" if answer.is_success else code_of(answer)[1]

    with ThreadPoolExecutor(RACERS) as pool:
        return Counter(pool.map(run, range(RACERS)))


@with_two_replicas
def test_racing_requests_redeem_once_take_a_turn_once_and_keep_to_the_allowance(gateways):
    hosted = Hosted(gateways[0])
    code = {"code": hosted.created["invitations"][A]["code"]}
    redeemed = race(gateways, lambda http, _: http.post("/v1/invitations/redeem", json=code))
    assert redeemed == {"ok": 1, "INVITATION_USED": RACERS - 1}

    hosted = Hosted(gateways[0]).join()

    def say(who, turn, message):
        path, headers = f"/v1/relays/{hosted.id}/turns", hosted.headers(who)
        return lambda http, n: http.post(
            path, json={"turn": turn, "message": message.format(n)}, headers=headers
        )

    assert race(gateways, say(A, 1, "Racer {}.")) == {"ok": 1, "NOT_YOUR_TURN": RACERS - 1}
    assert race(gateways, say(B, 2, "The same.")) == {"ok": RACERS}
    assert hosted.view["turns"] == 2

    ok(gateways[0].put("/v1/workspace", json={"plan": "starter"}))
    created = race(gateways, lambda http, _: http.post("/v1/relays", json=SETUP))
    assert created == {"ok": 3, "ALLOWANCE_USED": RACERS - 3}
    listed = ok(gateways[1].get("/v1/relays", headers={"Relay-Position": "latest"}))["relays"]
    assert len(listed) == 2 + 3


def test_a_silent_seat_stalls_across_a_kill_and_a_replay_brings_the_relay_back(rig, gateways):
    [http, *_] = gateways
    hosted = Hosted(http).join()
    ok(hosted.say(A, 1, questions=["Why?"]))

    def row():
        return ok(http.get("/v1/relays", headers={"Relay-Position": "latest"}))["relays"]

    with rig.without(*rig.every("planrelay")):
        assert ok(hosted.call(B, "GET", "task"))["your_turn"]
        assert hosted.say(B, 2).status_code == 503
    eventually(lambda: hosted.view["stalled"])
    before = row()
    rig.cli.sql("truncate relays, relay_turns")
    rig.cli.json("replay")
    assert (row(), before[0]["stalled"], before[0]["turns"]) == (before, True, 1)
    assert ok(hosted.say(B, 2))["turn"] == 3
    ok(hosted.call(OWNER, "POST", "cancel"))
    assert not row()[0]["stalled"]


@with_two_replicas
@pytest.mark.timeout(400)
def test_on_autopilot_claude_and_codex_agree_through_a_kill_and_then_build(rig, gateways, tmp_path):
    api, web = (new_repository(tmp_path / name, {"README": name}) for name in ("api", "web"))
    hosted = Hosted(gateways[0], questions_to_settle="What marks the last page?")
    (thinking := tmp_path / "thinking").touch()
    with scripted_relay(tmp_path / "agents", tmp_path, while_exists=str(thinking)) as model:
        cli = CleanCli(rig.cli.home, dict(os.environ) | {"RELAY_HOME": str(rig.cli.home.path)})
        run = (
            "planrelay",
            "run",
            hosted.id,
            "--agent-a",
            f"claude:{api}",
            "--agent-b",
            f"codex:{web}",
        )
        assert "agent_a cannot start" in cli.refusal(*run, exits=3)
        assert hosted.view["seats"][A]["invitation_expires_at"]

        pilots = cli.json(*run[:3], "--billing", "api", "--detach")["autopilot"]["pilots"]
        names = [pilot["agent"] for pilot in pilots.values()]
        assert "is running" in cli.refusal(*run, exits=2)
        eventually(lambda: any("while_exists" in call["rule"] for call in model.requests), 150)
        assert processes_of(names)
        with rig.without(*rig.every("planrelay")):
            thinking.unlink()
            assert hosted.view["turns"] == 1
        ended = cli.json("planrelay", "watch", hosted.id)

        assert (ended["status"], ended["autopilot"]["stopped_by"]) == ("agreed", "finished")
        turns = ok(hosted.call(OWNER, "GET", "turns"))["turns"]
        assert [turn["message"] for turn in turns] == [turn["message"] for turn in TURNS]
        assert [revision["rejected"] for revision in ended["revisions"]] == [True, False]
        assert ended["autopilot"]["usage"]["output_tokens"] == 20 * len(model.requests)
        assert ended["autopilot"]["cost_usd"] > 0
        assert processes_of(names) == []
        assert not rig.cli.sql(f"select count(*) from secrets where stream like '%{hosted.id}%'")

        implement = ("planrelay", "implement", hosted.id, "--billing", "api")
        assert cli.json(*implement, exits=2)["error"]["code"] == "NOT_AUTHORIZED"
        cli.json("planrelay", "authorize", hosted.id, "--implement")
        built = cli.json(*implement)
        calls = len(model.requests)
        assert cli.json(*implement)["run_id"] == built["run_id"]
        assert len(model.requests) == calls

    for repo, name, file in ((api, "shop-api", "pages.py"), (web, "shop-web", "pages.js")):
        assert git(repo, "diff", "--name-only", "main", f"relay/{built['run_id']}-{name}") == file
        assert git(repo, "status", "--porcelain") == ""
    log = git(api, "log", "-1", "--format=%B", "--branches=relay/*")
    assert log.startswith("Return orders in pages\n\nPages have 20 orders.\n\nRelay-Task: ")
