"""The gateway, as a client with no SDK meets it."""

import json
import re
from hashlib import sha256
from pathlib import Path

import pytest

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def http(relay):
    with relay.http() as client:
        client.headers["X-Relay-Workspace"] = relay.variables["RELAY_WORKSPACE"]
        yield client


def body(script="true", output=None, **more):
    step = {"kind": "script", "run": ["sh", "-c", script], "output": output or {}}
    return {"flow": {"name": "sample", "version": "1", "steps": {"a": step}}, **more}


def finished(http, request, **headers):
    started = http.post("/v1/runs", json=request, headers=headers)
    assert started.status_code == 201, started.text
    return http.get(f"/v1/runs/{started.json()['run_id']}?wait=50").json()


def problem(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == response.status_code
    return response.status_code, document["code"]


def events(http, run, **headers):
    text = http.get(f"/v1/runs/{run['run_id']}/events", headers=headers).text
    assert text.endswith("event: end\ndata: {}\n\n")
    return {int(n): json.loads(data) for n, data in re.findall(r"id: (\d+)\ndata: (.*)", text)}


@pytest.mark.parametrize("credential", [None, "Bearer", "Bearer wrong", "Basic {token}"])
def test_every_route_refuses_a_stranger_before_it_reads_the_body(http, credential):
    described = http.get("/openapi.json").json()
    routes = [(method, path) for path, methods in described["paths"].items() for method in methods]
    doors = [(m, path) for m, path in routes if described["paths"][path][m].get("security") == []]
    assert sorted(doors) == [("post", "/v1/hooks/{name}"), ("post", "/v1/invitations/redeem")]
    routes = [route for route in routes if route not in doors]
    assert ("post", "/v1/runs") in routes
    assert described["security"] == [{"token": []}]
    token = http.headers.pop("Authorization").removeprefix("Bearer ")
    headers = {"Authorization": credential.format(token=token)} if credential else {}
    for method, path in [*routes, ("get", "/openapi.json"), ("get", "/nowhere")]:
        answer = http.request(method, re.sub(r"{\w+}", "x", path), content=b"{", headers=headers)
        assert problem(answer) == (401, "UNAUTHENTICATED"), path
        assert answer.headers["WWW-Authenticate"] == "Bearer"
    for path in ("/v1/hooks/x", "/v1/invitations/redeem"):  # Each has a credential of its own.
        answer = http.post(path, json={"code": "x"}, headers=headers)
        assert problem(answer) == (401, "UNAUTHENTICATED"), path
    assert [http.get(probe).status_code for probe in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "["},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
    ],
)
def test_another_host_or_origin_is_refused_even_with_a_token(http, headers):
    assert problem(http.get("/v1/runs", headers=headers)) == (403, "FORBIDDEN")


def test_the_gateways_own_origin_is_welcome(http, relay):
    assert http.get("/v1/runs", headers={"Origin": relay.home.endpoint().url}).status_code == 200


@pytest.mark.parametrize(
    ("request_body", "path"),
    [
        ({}, "flow"),
        ({"flow": {"name": "x", "version": "1", "steps": {"a": {"kind": "?"}}}}, "flow.steps.a"),
        (body(id="a b"), "id"),
        (body(env={"A": "\0"}), "env.A"),
        (body(options={"max_budget": 1}), "options.max_budget"),
    ],
)
def test_a_bad_field_is_named(http, request_body, path):
    answer = http.post("/v1/runs", json=request_body)
    assert problem(answer) == (422, "INVALID_REQUEST")
    assert [fault["path"] for fault in answer.json()["errors"]] == [path]


@pytest.mark.parametrize(
    ("content", "kind", "said"),
    [
        ("{", "application/json", "Not JSON, at character 1"),
        ("[" * 50_000, "application/json", "error parsing the body"),
        ("{}", "application/x-www-form-urlencoded", "Content-Type: application/json"),
    ],
    ids=["cut off", "endless", "a form"],
)
def test_a_body_that_is_no_json_is_refused_in_plain_words(http, content, kind, said):
    answer = http.post("/v1/runs", content=content, headers={"Content-Type": kind})
    assert problem(answer) == (422, "INVALID_REQUEST")
    assert said in answer.text


def test_the_services_check_a_flow_and_its_input_themselves(http):
    cyclic, typed = body(), body(input={})
    cyclic["flow"]["steps"]["a"]["depends_on"] = ["a"]
    typed["flow"]["input"] = {"required": ["topic"]}
    assert problem(http.post("/v1/runs", json=cyclic)) == (422, "FLOW_INVALID")
    assert problem(http.post("/v1/runs", json=typed)) == (422, "INPUT_INVALID")


def test_odd_addresses_get_problem_documents(http):
    for path in ("/v1/runs/absent", "/v1/runs/%00/events", "/nowhere"):
        assert problem(http.get(path)) == (404, "NOT_FOUND"), path
    for query in ("runs?limit=0", "runs?cursor=x", "costs?since=0001-01-01T00:00:00%2B14:00"):
        assert problem(http.get(f"/v1/{query}")) == (422, "INVALID_REQUEST"), query


def test_a_request_sent_twice_with_its_key_counts_once(http):
    key = {"Idempotency-Key": "same"}
    first, again = (http.post("/v1/runs", json=body(env={"A": "1"}), headers=key) for _ in "12")
    assert first.json()["run_id"] == again.json()["run_id"]
    other = http.post("/v1/runs", json=body("false"), headers=key)
    assert problem(other) == (409, "IDEMPOTENCY_CONFLICT")
    assert len(http.get("/v1/runs", headers={"Relay-Position": "latest"}).json()["runs"]) == 1


def test_a_resume_sent_twice_with_its_key_restarts_once(http):
    path = f"/v1/runs/{finished(http, body('false'))['run_id']}"
    for _ in range(2):
        assert http.post(f"{path}/resume", headers={"Idempotency-Key": "once"}).status_code == 200
        assert http.get(f"{path}?wait=50").json()["steps"]["a"]["attempts"] == 2


def test_a_list_with_a_writes_position_shows_that_write(http):
    started = http.post("/v1/runs", json=body())
    listed = http.get("/v1/runs", headers={"Relay-Position": started.headers["Relay-Position"]})
    assert [run["run_id"] for run in listed.json()["runs"]] == [started.json()["run_id"]]
    assert problem(http.get("/v1/runs", headers={"Relay-Position": "9" * 15})) == (503, "LAGGING")


def test_runs_are_paged_newest_first_and_filtered(http):
    ids = [finished(http, body(script))["run_id"] for script in ("true", "false", "true")]
    first = http.get("/v1/runs?limit=2", headers={"Relay-Position": "latest"}).json()
    rest = http.get(f"/v1/runs?limit=2&cursor={first['next_cursor']}").json()
    assert [run["run_id"] for run in first["runs"] + rest["runs"]] == ids[::-1]
    assert rest["next_cursor"] is None
    assert [run["run_id"] for run in http.get("/v1/runs?status=failed").json()["runs"]] == [ids[1]]


def test_checkpoints_are_paged_oldest_first(http):
    request = body()
    request["flow"]["steps"]["b"] = {"kind": "terminal", "depends_on": ["a"]}
    path = f"/v1/runs/{finished(http, request)['run_id']}/checkpoints?limit=1"
    first = http.get(path, headers={"Relay-Position": "latest"}).json()
    rest = http.get(f"{path}&cursor={first['next_cursor']}").json()
    assert [one["step"] for one in first["checkpoints"] + rest["checkpoints"]] == ["a", "b"]
    assert rest["next_cursor"] is None


def test_events_go_on_after_the_last_id(http):
    run = finished(http, body())
    whole = events(http, run)
    assert list(whole) == list(range(1, run["version"] + 1))
    assert events(http, run, **{"Last-Event-ID": "2"}) == {n: whole[n] for n in whole if n > 2}


def test_the_callers_trace_reaches_every_event_and_the_step(http):
    request = body('echo "\\"$TRACEPARENT\\""', {"handoff": "trace"})
    run = finished(http, request, traceparent=f"00-{TRACE}-00f067aa0ba902b7-01")
    seen = [run["handoffs"]["trace"], *(e["traceparent"] for e in events(http, run).values())]
    assert {traceparent.split("-")[1] for traceparent in seen} == {TRACE}


def test_a_run_with_no_caller_works_in_a_fresh_folder_and_gives_urls(http):
    run = finished(http, body("pwd", {"artifact": "where.html"}))
    artifact = http.get(run["artifacts"]["where.html"])
    assert artifact.headers["Content-Type"] == "application/octet-stream"
    assert list(Path(artifact.text.strip()).iterdir()) == []


def test_a_blob_is_stored_under_its_hash_and_in_its_workspace_only(http):
    data = json.dumps(body()["flow"]).encode()
    request = {"flow": (digest := sha256(data).hexdigest())}
    assert problem(http.put(f"/v1/blobs/{digest}", content=b"other")) == (422, "INVALID_REQUEST")
    assert problem(http.post("/v1/runs", json=request)) == (409, "BLOB_MISSING")
    assert http.put(f"/v1/blobs/{digest}", content=data).status_code == 204
    assert finished(http, request)["status"] == "succeeded"
    elsewhere = http.post("/v1/runs", json=request, headers={"X-Relay-Workspace": "elsewhere"})
    assert problem(elsewhere) == (409, "BLOB_MISSING")


def test_a_start_that_waits_brings_the_result_of_a_quick_run_only(http):
    quick = http.post("/v1/runs?wait=50", json=body("echo 7", {"handoff": "n"})).json()
    assert (quick["result"]["status"], quick["result"]["handoffs"]) == ("succeeded", {"n": 7})

    slow = http.post("/v1/runs?wait=0.01", json=body("sleep 60")).json()
    assert (slow["status"], slow["result"]) == ("running", None)
    http.post(f"/v1/runs/{slow['run_id']}/cancel")
