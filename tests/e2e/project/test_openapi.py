"""The gateway, held to the document that describes it."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.relay_http import code_of, ok

ROOT = Path(__file__).parents[3]


@pytest.fixture
def http(relay):
    with relay.http() as client:
        client.headers["X-Relay-Workspace"] = relay.variables["RELAY_WORKSPACE"]
        yield client


def test_the_gateway_serves_the_generated_file(http):
    generated = json.loads((ROOT / "proto" / "openapi.json").read_bytes())
    assert ok(http.get("/openapi.json")) == generated, "Run `make contracts`."


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("DELETE", "/v1/runs", "GET, POST"),
        ("POST", "/v1/agents/someone", "DELETE, GET"),
        ("GET", "/mcp", "POST"),
    ],
)
def test_a_wrong_method_is_told_all_the_right_ones(http, method, path, allowed):
    answer = http.request(method, path)
    assert code_of(answer) == (405, "METHOD_NOT_ALLOWED")
    assert answer.headers["Allow"] == allowed


def flow_with(value, place):
    say = {"kind": "script", "run": "echo 1", "output": {"handoff": "said"}}
    until = {"from": "handoff.said", "equals": value}
    steps = {
        "output.schema": say | {"output": {"handoff": "said", "schema": {"const": value}}},
        "until.equals": {"kind": "loop", "body": {"b": say}, "until": until, "max_iterations": 1},
        "default": {"kind": "ask", "questions": [{"id": "q", "label": "?", "default": value}]},
    }
    fields = {"input": {"const": value}} if place == "input" else {}
    return {"name": "n", "version": "1", "steps": {"a": steps.get(place, say)}, **fields}


@pytest.mark.parametrize("place", ["input", "output.schema", "until.equals", "default"])
def test_free_json_in_a_flow_is_refused_if_it_could_not_be_stored(http, place):
    for value in ("\ud800", {"\ud800": 1}, math.inf, json.loads("[" * 101 + "]" * 101)):
        content = json.dumps({"flow": flow_with(value, place)})
        answer = http.post(
            "/v1/runs", content=content, headers={"Content-Type": "application/json"}
        )
        assert code_of(answer) == (422, "INVALID_REQUEST")
        assert place in answer.json()["errors"][0]["path"]


@pytest.mark.timeout(400)
@pytest.mark.full
def test_fuzzing_finds_no_server_error_and_no_departure_from_the_documents():
    """In a process of its own, since Schemathesis patches Hypothesis for all who share one."""
    result = subprocess.run(
        [sys.executable, "-m", "tests.fuzz"],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    paths = json.loads((ROOT / "proto" / "openapi.json").read_bytes())["paths"]
    assert result.stdout.count(" accepted") == sum(map(len, paths.values()))
