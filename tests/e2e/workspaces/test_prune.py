"""`relay prune`."""

from pathlib import Path

import pytest

from tests.support.events import Publisher, event
from tests.support.relay_http import code_of, ok

GO = {"id": "go", "kind": "confirm", "label": "Go?"}


def printing(letter, **fields):
    script = f"head -c 20000 /dev/zero | tr '\\0' {letter}"
    return {"kind": "script", "run": ["sh", "-c", script], "output": {"artifact": letter}, **fields}


def test_a_prune_removes_what_has_ended_and_spares_what_lives_on(stack, relay, tmp_path):
    steps = {
        "a": printing("a"),
        "b": printing("b", depends_on=["a"]),
        "gate": {"kind": "ask", "questions": [GO], "depends_on": ["b"]},
    }
    parent = {"flow": {"name": "n", "version": "1", "steps": steps}, "id": "parent"}
    ok(stack.http.post("/v1/runs?wait=50", json=parent))
    ok(stack.http.post("/v1/runs/parent/cancel"))
    stack.run("parent", "cancelled")
    edited = parent["flow"] | {"steps": steps | {"b": printing("c", depends_on=["a"])}}
    ok(stack.http.post("/v1/runs/parent/fork", json={"from": "b", "id": "fork", "flow": edited}))
    stack.run("fork", "paused")
    ok(stack.http.post("/v1/agents/guests", json={"cli": "guest", "name": "Gone"}))
    ok(stack.http.delete("/v1/agents/Gone?wait=50"))
    stack.publish(outside := event(data="x" * 100_000))
    aged = f"UPDATE blobs SET put_at = put_at - interval '2d' WHERE workspace = '{stack.workspace}'"
    relay.sql(aged)

    assert stack.json("prune", "--older-than", "1h", "--yes")["events"] == 0
    planned = stack.json("prune", "--older-than", "0s", "--dry-run")
    unasked = relay.run("prune", "--older-than", "0s")
    assert unasked.returncode == 2
    assert "This will remove 1 run and 1 agent" in unasked.stderr
    assert stack.run("parent", "cancelled")
    done = stack.json("prune", "--older-than", "0s", "--yes")

    assert done == planned | {"dry_run": False, "as_of": done["as_of"]}
    assert (done["runs"], done["agents"]) == (1, 1)
    assert done["blobs"] >= 2, "the parent's flow, and what only it printed"
    assert [run["run_id"] for run in stack.json("runs")["runs"]] == ["fork"]
    assert relay.json("replay", "--check")["differences"] == []
    for answer in (
        stack.http.get("/v1/runs/parent"),
        stack.http.get("/v1/agents/Gone"),
        stack.http.post("/v1/runs/parent/resume"),
        stack.http.post("/v1/runs", json=parent),
    ):
        assert code_of(answer) == (410, "PRUNED")
    assert "removed by `relay prune`" in relay.refusal("show", "parent", exits=2)
    assert stack.publish(outside)["duplicates"] == 1

    ok(stack.http.post("/v1/runs/fork/cancel"))
    stack.run("fork", "cancelled")
    ok(stack.http.post("/v1/runs/fork/resume"))
    stack.run("fork", "paused")
    ok(stack.http.post("/v1/runs/fork/answers", json={"answers": {"go": True}}))
    assert stack.run("fork")["status"] == "succeeded"
    assert stack.http.get("/v1/runs/fork/artifacts/a").text == "a" * 20_000
    assert stack.json("fork", "fork", "--from", "gate", "--detach")["run_id"]

    stack.json("export", Path("all.gz"))
    with relay.http() as http:
        Publisher(relay, http, f"{stack.workspace}-copy").json("import", "all.gz")
        assert code_of(http.post("/v1/runs", json=parent)) == (410, "PRUNED")


@pytest.mark.parametrize("age", ["90", "1.5d", "9999999w"])
def test_a_bad_age_is_refused(relay, age):
    assert "such as 90d" in relay.refusal("prune", "--older-than", age, exits=2)
