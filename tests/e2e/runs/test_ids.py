"""Only the CLI resolves the prefix of an id, and for a change only in its own workspace."""

import os

import pytest

from relay import create_orchestrator
from relay_proto.errors import NotFound
from tests.support.console import signed_in, start
from tests.support.relay_http import Hosted, ok

GATE = {"gate": {"kind": "ask", "questions": [{"id": "go", "label": "Go?", "kind": "confirm"}]}}


@pytest.fixture
def http(relay):
    with relay.http() as http:
        http.headers["X-Relay-Workspace"] = relay.variables["RELAY_WORKSPACE"]
        yield http


@pytest.fixture
def run_id(http):
    """A paused run."""
    run_id = start(http, GATE)
    assert ok(http.get(f"/v1/runs/{run_id}?wait=30"))["status"] == "paused"
    return run_id


async def test_the_sdk_does_not_take_a_prefix_for_a_run(run_id):
    orchestrator = create_orchestrator()
    for action in (orchestrator.cancel, orchestrator.resume, orchestrator.get):
        with pytest.raises(NotFound):
            await action(run_id[:-1])
    assert (await orchestrator.get(run_id)).status == "paused"


def test_no_route_tool_or_page_takes_a_prefix(http, run_id):
    run, relay = run_id[:-1], Hosted(http).id[:-1]
    agent = ok(http.post("/v1/agents/guests", json={"cli": "x"}))["agent"]["id"][:-1]
    message = ok(http.post("/v1/messages", json={"to": "#general", "text": "x"}))["id"][:-1]
    token = ok(http.post("/v1/tokens", json={"role": "viewer"}))["id"][:-1]
    answers = [
        http.post(f"/v1/runs/{run}/cancel"),
        http.post(f"/v1/runs/{run}/resume"),
        http.post(f"/v1/runs/{run}/fork", json={"from": "gate"}),
        http.post(f"/v1/runs/{run}/answers", json={"answers": {"go": True}}),
        http.get(f"/v1/runs/{run}"),
        http.get("/v1/costs", params={"run": run}),
        http.post(f"/v1/relays/{relay}/cancel"),
        http.get(f"/v1/relays/{relay}"),
        http.delete(f"/v1/agents/{agent}"),
        http.get(f"/v1/messages/{message}"),
        http.delete(f"/v1/tokens/{token}"),
    ]
    with signed_in(http) as console:
        answers += [console.get(f"runs/{run}"), console.get(f"relays/{relay}")]
    assert [str(answer.url) for answer in answers if answer.status_code != 404] == []

    params = {"name": "post_note", "arguments": {"relay_id": relay, "text": "x"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    accept = {"Accept": "application/json, text/event-stream"}
    assert "NOT_FOUND" in http.post("/mcp", json=call, headers=accept).text


def test_the_cli_reads_by_prefix_anywhere_and_changes_only_its_own_workspace(relay, http, run_id):
    elsewhere = ["--workspace", f"other-{os.urandom(4).hex()}"]
    relay_id = Hosted(http).id

    assert relay.json("show", run_id[:-1], *elsewhere)["run_id"] == run_id
    assert relay.json("planrelay", "show", relay_id[:-1], *elsewhere)["id"] == relay_id
    assert run_id in relay.refusal("cancel", run_id[:-1], *elsewhere, exits=2)
    assert relay_id in relay.refusal("planrelay", "cancel", relay_id[:-1], *elsewhere, exits=2)
    assert ok(http.get(f"/v1/runs/{run_id}"))["status"] == "paused"

    assert relay.json("cancel", run_id[:-1])["status"] == "cancelled"
    assert relay.json("planrelay", "cancel", relay_id[:-1])["status"] == "cancelled"


def test_a_workspaces_token_looks_up_no_id_of_another(http, run_id):
    other = {"X-Relay-Workspace": f"other-{os.urandom(4).hex()}"}
    token = ok(http.post("/v1/tokens", json={"role": "owner"}, headers=other))["token"]
    query = {"kind": "run", "prefix": run_id[:-1]}
    assert len(ok(http.get("/v1/ids", params=query, headers=other))["matches"]) == 1
    outsider = other | {"Authorization": f"Bearer {token}"}
    assert ok(http.get("/v1/ids", params=query, headers=outsider))["matches"] == []
