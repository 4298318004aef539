"""Every route and tool, with every kind of credential."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from types import SimpleNamespace

import httpx2
import pytest

from relay_gateway.guard import REVOCATION_CHECK_SECONDS
from tests.e2e.workspaces.access.table import BODIES, DOOR, ROUTES, TOOLS
from tests.support.console import hidden_fields, signed_in, start
from tests.support.events import event
from tests.support.relay_http import Hosted, ok

AT_THE_GATE = re.compile("token cannot do this|needs RELAY_OWNER_TOKEN")
QUICK = {"follow": False, "wait": 0, "step": "gate", "attempt": 1}
GATE = {"gate": {"kind": "ask", "questions": [{"id": "go", "label": "Go?", "kind": "confirm"}]}}
MCP = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def world(relay):
    """A workspace with one of everything, and a credential of each kind."""
    workspace = relay.variables["RELAY_WORKSPACE"]
    with relay.http() as http:
        http.headers["X-Relay-Workspace"] = workspace

        def token(role, **headers):
            return ok(http.post("/v1/tokens", json={"role": role}, headers=headers))

        made = {role: token(role) for role in ("owner", "viewer", "publisher")}
        made["revoked"] = token("owner")
        made["outsider"] = token("owner", **{"X-Relay-Workspace": f"{workspace}-b"})
        ok(http.delete(f"/v1/tokens/{made['revoked']['id']}"))
        guest, hosted = ok(http.post("/v1/agents/guests", json={"cli": "x"})), Hosted(http).join()
        run = start(http, GATE)
        blob = sha256(workspace.encode()).hexdigest()
        assert http.put(f"/v1/blobs/{blob}", content=workspace).is_success
        hook = {"url": str(http.base_url), "types": ["never"]}
        ids = {
            "run_id": run,
            "agent": guest["agent"]["id"],
            "relay_id": hosted.id,
            "message_id": ok(http.post("/v1/messages", json={"to": "#general", "text": "x"}))["id"],
            "token_id": made["viewer"]["id"],
            "webhook_id": ok(http.post("/v1/webhooks", json=hook))["id"],
            "sha256": blob,
        }
        tokens = {who: one["token"] for who, one in made.items()} | {
            "nobody": None,
            "stack": relay.home.endpoint().token,
            "agent": guest["token"],
            "seat": hosted.tokens["agent_a"],
        }
        yield SimpleNamespace(http=http, workspace=workspace, ids=ids, tokens=tokens, cli=relay)
        http.delete(f"/v1/webhooks/{ids['webhook_id']}")


def send(world, who, route, ids=None, workspace=None, **options):
    method, path = route.split()
    path = re.sub(r"{(\w+)}", lambda match: (ids or {}).get(match[1], "no-such"), path)
    request = world.http.build_request(method, path, **{"params": QUICK, "headers": MCP} | options)
    del request.headers["Authorization"]
    request.headers["X-Relay-Workspace"] = world.workspace if workspace is None else workspace
    if world.tokens[who]:
        request.headers["Authorization"] = f"Bearer {world.tokens[who]}"
    return world.http.send(request)


def tool(world, who, name, /, workspace=None, **arguments):
    params = {"name": name, "arguments": arguments}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return send(world, who, "POST /mcp", workspace=workspace, json=call)


def verdict(answer):
    if answer.status_code == 401:
        return "unknown"
    is_refused = answer.status_code == 403 and AT_THE_GATE.search(answer.text)
    return "refused" if is_refused or "There is no tool" in answer.text else "let in"


def wanted(who, allowed):
    if who in ("nobody", "revoked") or allowed is DOOR:
        return "unknown"
    return "let in" if who in allowed else "refused"


def newest(world):
    return world.cli.sql(f"select max(position) from events where workspace = '{world.workspace}'")


def test_every_route_has_a_row(relay):
    with relay.http() as http:
        paths = http.get("/openapi.json").json()["paths"]
    described = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert described | {"GET /openapi.json", "GET /metrics", "POST /mcp"} == set(ROUTES)


def test_each_credential_opens_its_rows_and_no_other(world):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    listed = ok(send(world, "stack", "POST /mcp", json=listing))["result"]["tools"]
    assert {one["name"] for one in listed} == set(TOOLS)

    for who in world.tokens.keys() - {"outsider"}:
        for route, allowed in ROUTES.items():
            answer = send(world, who, route, **({"json": {"code": "x"}} if allowed is DOOR else {}))
            assert verdict(answer) == wanted(who, allowed), (who, route, answer.text)
        for name, allowed in TOOLS.items():
            answer = tool(world, who, name, no_such_argument=1, relay_id=3)
            assert verdict(answer) == wanted(who, allowed), (who, name, answer.text)


def test_a_token_of_another_workspace_finds_nothing_here(world):
    before = newest(world)
    for route, allowed in ROUTES.items():
        if allowed is DOOR or route == "GET /openapi.json":
            continue
        body = BODIES.get(route.rpartition("/")[2], {})
        assert send(world, "outsider", route, world.ids, json=body).status_code == 403, route
        if any(f"{{{name}}}" in route for name in world.ids) and "PUT /v1/blobs" not in route:
            answer = send(world, "outsider", route, world.ids, workspace="", json=body)
            assert answer.status_code == 404, (route, answer.text)
        elif route.startswith("GET"):
            everything = QUICK | {"all": True, "ended": True, "by": "run"}
            text = send(world, "outsider", route, workspace="", params=everything).text
            assert not [id for id in world.ids.values() if id in text], route
    for name in TOOLS:
        assert tool(world, "outsider", name).status_code == 403
    named = {
        "get_task": {"relay_id": world.ids["relay_id"]},
        "release_agent": {"name": world.ids["agent"]},
    }
    for name, arguments in named.items():
        assert "NOT_FOUND" in tool(world, "outsider", name, workspace="", **arguments).text
    assert (
        send(
            world, "outsider", "GET /v1/costs", workspace="", params={"run": world.ids["run_id"]}
        ).status_code
        == 404
    )
    assert newest(world) == before


def test_a_viewer_changes_nothing_by_looking(world):
    before = newest(world)
    for route in (route for route in ROUTES if route.startswith("GET")):
        send(world, "viewer", route, world.ids)
    remote = {"RELAY_URL": str(world.http.base_url), "RELAY_TOKEN": world.tokens["viewer"]}
    for command in (["runs"], ["show", world.ids["run_id"]], ["messages"], ["agents"]):
        world.cli.json(*command, RELAY_WORKSPACE="", **remote)
    assert "A viewer's token" in world.cli.refusal("cancel", world.ids["run_id"], exits=2, **remote)
    assert newest(world) == before


def test_a_token_is_made_listed_and_revoked_from_the_shell(relay):
    token = relay.run("token", "create", "--role", "publisher", "--name", "CI").stdout.strip()
    remote = {"RELAY_URL": relay.json("token")["url"], "RELAY_TOKEN": token, "RELAY_WORKSPACE": ""}
    relay.json("emit", "ci.done", **remote)
    [listed] = relay.json("token", "list")["tokens"]
    assert (listed["role"], listed["name"]) == ("publisher", "CI")
    assert relay.json("token", "revoke", token) == {"revoked": listed["id"]}
    assert "revoked" in relay.refusal("emit", "ci.done", exits=3, **remote)


def test_a_viewers_console_shows_one_workspace_and_ends_with_the_token(world):
    pending = Hosted(world.http)
    headers = {"Authorization": f"Bearer {world.tokens['viewer']}"}
    with httpx2.Client(base_url=world.http.base_url, trust_env=False) as http:
        http.headers.update({**headers, "X-Relay-Workspace": world.workspace})
        with signed_in(http) as console, http.stream("GET", "/v1/events") as stream:
            page = console.get(f"runs/{world.ids['run_id']}")
            assert (page.status_code, f"{world.workspace}-b" in page.text) == (200, False)
            assert console.post(page.url, data=hidden_fields(page, "cancel")).status_code == 403
            assert console.get(f"../{world.workspace}-b/runs").status_code == 403
            assert "invite." not in console.get(f"relays/{pending.id}").text

            ok(world.http.delete(f"/v1/tokens/{world.ids['token_id']}"))

            assert console.get("runs").status_code == 401
            fed = (
                world.http.post("/v1/events", content=json.dumps(event()))
                for _ in stream.iter_raw()
            )
            with pytest.raises(httpx2.RemoteProtocolError):
                list(fed)


def test_revoking_a_token_tears_its_downloads_and_refuses_its_long_polls(world):
    data = os.urandom(2**20) * 40  # More than the sockets hold.
    blob = sha256(data).hexdigest()
    assert world.http.put(f"/v1/blobs/{blob}", content=data).is_success
    headers = {"Authorization": f"Bearer {world.tokens['viewer']}"}
    with httpx2.Client(base_url=world.http.base_url, trust_env=False, timeout=30) as http:
        http.headers.update({**headers, "X-Relay-Workspace": world.workspace})
        with (
            ThreadPoolExecutor() as pool,
            signed_in(http) as console,
            http.stream("GET", f"/v1/blobs/{blob}") as download,
            console.stream("GET", f"blobs/{blob}") as saved,
        ):
            turns = f"/v1/relays/{world.ids['relay_id']}/turns"
            poll = pool.submit(http.get, turns, params={"wait": 50})
            ok(http.get(turns, params={"wait": 0.1}))

            ok(world.http.delete(f"/v1/tokens/{world.ids['token_id']}"))

            ok(world.http.get(turns, params={"wait": REVOCATION_CHECK_SECONDS}))
            ok(
                world.http.post(
                    turns.replace("turns", "notes"), json={"text": "It wakes the poll."}
                )
            )
            assert poll.result().status_code == 401
            for answer in (download, saved):
                assert answer.status_code == 200
                with pytest.raises(httpx2.RemoteProtocolError):
                    answer.read()


def test_the_token_of_a_pruned_agent_is_unknown(world):
    ok(world.http.delete(f"/v1/agents/{world.ids['agent']}?wait=30"))
    world.cli.json("prune", "--older-than", "0s", "--yes")
    assert world.http.get(f"/v1/agents/{world.ids['agent']}").status_code == 410
    assert send(world, "agent", "GET /v1/agents").status_code == 401
