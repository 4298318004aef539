"""A run's folders go with it, at `relay prune`."""

from pathlib import Path

from tests.support.relay_http import ok
from tests.support.stacks import eventually

GATE = {"kind": "ask", "questions": [{"id": "go", "kind": "confirm", "label": "Go?"}]}


def flow_of(script="true", **steps):
    work = {"kind": "script", "run": ["sh", "-c", f"{script}; pwd"], "output": {"artifact": "cwd"}}
    return {"name": "n", "version": "1", "steps": {"work": work, **steps}}


def folders_of(stack, id, flow, **more):
    """Run a flow, and give the folder that it worked in and that of its artifact."""
    ok(stack.http.post("/v1/runs?wait=50", json={"flow": flow, "id": id, **more}))
    artifact = Path(stack.json("show", id)["artifacts"]["cwd"])
    return Path(artifact.read_text().strip()), artifact.parents[1]


def test_a_prune_deletes_the_folders_that_nothing_needs_any_more(stack):
    plain, plain_artifacts = folders_of(stack, "plain", flow_of("mkdir ro; touch ro/a; chmod 0 ro"))
    unsaved, _ = folders_of(stack, "unsaved", flow_of("git init -q repo; touch repo/work"))
    forked, _ = folders_of(stack, "forked", flow_of())
    fork = {"from": "gate", "id": "fork", "flow": flow_of(gate=GATE)}
    ok(stack.http.post("/v1/runs/forked/fork", json=fork))
    lent, _ = folders_of(stack, "lent", flow_of())
    _, live_artifacts = folders_of(stack, "guest", flow_of(gate=GATE), options={"cwd": str(lent)})

    stack.json("prune", "--older-than", "0s", "--dry-run")
    assert plain_artifacts.exists()
    assert stack.json("prune", "--older-than", "0s", "--yes")["runs"] == 4
    eventually(lambda: not plain.exists())
    assert not plain_artifacts.exists()
    assert all(folder.exists() for folder in (forked, lent, live_artifacts))

    for id in ("fork", "guest"):
        stack.json("cancel", id)
    stack.json("prune", "--older-than", "0s", "--yes")
    eventually(lambda: not (forked.exists() or lent.exists()))
    assert (unsaved / "repo/work").exists()
