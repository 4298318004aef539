"""A workspace that is exported, and imported into another."""

import gzip
import os
from pathlib import Path

import pytest

from tests.support.bots import HARNESSES
from tests.support.console import signed_in
from tests.support.events import Publisher, event, ids_got, receiver
from tests.support.relay_http import Hosted, code_of, ok
from tests.support.stacks import eventually, until

SECRET = "s3cret-of-the-old-stack"
BIG = "head -c 1200000 /dev/zero | tr '\\0' x"
GO = {"id": "go", "kind": "confirm", "label": "Go?"}


def sh(script, **fields):
    return {"kind": "script", "run": ["sh", "-c", script], **fields}


def start(stack, run_id, *statuses, **steps):
    flow = {"name": "sample", "version": "1", "steps": steps}
    env = {"env": {"PATH": os.defpath, "TOKEN": SECRET}, "env_source": "caller"}
    body = {"flow": flow, "id": run_id, "options": {"cwd": str(Path.cwd())}, **env}
    ok(stack.http.post("/v1/runs", json=body))
    stack.run(run_id, *statuses)


def shown(stack, *paths):
    def text(path):
        answer = stack.http.get(f"/v1/{path}", headers={"Relay-Position": "latest"})
        assert answer.is_success, answer.text
        return answer.text.replace(stack.workspace, "WORKSPACE")

    return {path: text(path) for path in paths}


def messages(stack):
    listed = ok(stack.http.get("/v1/messages", headers={"Relay-Position": "latest"}))["messages"]
    return [message | {"position": None} for message in listed]


def fresh_events(stack):
    """Those that were not imported, once every reactor has come to the log's end."""
    head = stack.cli.sql("SELECT max(position) FROM events")
    eventually(lambda: stack.cli.sql("SELECT min(position) FROM subscribers") >= head)
    return stack.cli.sql(
        f"SELECT array_agg(type) FROM events WHERE NOT imported AND workspace = '{stack.workspace}'"
    )


@pytest.fixture
def copy(relay):
    with relay.http() as http:
        yield Publisher(relay, http, f"copy-{os.urandom(6).hex()}")


def carry(stack, copy):
    stack.json("export", "all.gz")
    return copy.json("import", "all.gz")


def test_an_import_shows_the_same_fires_nothing_and_goes_on(stack, copy, tmp_path):
    after = sh('echo $RELAY_RUN_ID$TOKEN; test -n "$HOME"', depends_on=["gate"])
    start(
        stack, "done", big=sh(BIG, output={"artifact": "big"}), end=sh("true", depends_on=["big"])
    )
    start(stack, "asks", "paused", gate={"kind": "ask", "questions": [GO]}, after=after)
    start(stack, "waits", "paused", gate={"kind": "wait", "event": "go"}, after=after)
    stack.push(tmp_path, "--env", f"TOKEN={SECRET}")
    stack.add_trigger()
    stack.publish(first := event(data={"ref": "old"}))
    stack.results(1)
    ok(stack.http.post("/v1/channels", json={"name": "news"}))
    ok(stack.http.post("/v1/messages", json={"to": "#news", "text": "long " * 5000}))
    ok(stack.http.put("/v1/workspace", json={"plan": "developer"}))
    agreed = Hosted(stack.http).join().converge().agree()
    stack.json("hook", "add", "ci", "--kind", "github")

    with receiver() as target:
        ok(copy.http.post("/v1/webhooks", json={"url": target.url, "types": ["ci.*", "relay.*"]}))
        before = fresh_events(copy)
        report = carry(stack, copy)

        assert (report["runs_under_way"], report["agents_released"]) == (0, 0)
        assert SECRET.encode() not in gzip.decompress(Path("all.gz").read_bytes())
        assert Path("all.gz").stat().st_mode & 0o777 == 0o600
        paths = ["runs", "runs/done", "runs/asks", "runs/waits", "runs/done/artifacts/big"]
        paths += ["relays", f"relays/{agreed.id}", "flows", "triggers", "channels", "workspace"]
        assert shown(copy, *paths) == shown(stack, *paths)
        assert messages(copy) == messages(stack) != []
        assert ok(copy.http.get("/v1/hooks"))["hooks"] == []
        assert fresh_events(copy) == before

        assert copy.publish(first) == {"stored": 0, "duplicates": 1}
        copy.publish(second := event(data={"ref": "new"}))
        assert eventually(lambda: ids_got(target))[0] == second["id"]
        copy.json("webhook", "remove", ok(copy.http.get("/v1/webhooks"))["webhooks"][0]["id"])

    assert [run["handoffs"]["ref"] for run in copy.results(2)][1] == "new"
    copy.publish(event("go"))
    ok(copy.http.post("/v1/runs/asks/answers", json={"answers": {"go": True}}))
    ok(copy.http.post("/v1/runs/done/fork", json={"from": "end", "id": "fork"}))
    assert {copy.run(id)["status"] for id in ("waits", "asks", "fork")} == {"succeeded"}
    assert len(copy.http.get("/v1/runs/fork/artifacts/big").content) == 1_200_000
    assert stack.run("asks", "paused")


def test_what_was_running_stands_still_until_it_is_told(stack, copy):
    for run_id in ("resumed", "cancelled"):
        start(stack, run_id, "running", work=sh(f"echo x >> {run_id}; {until('go')}"))
        eventually(Path(run_id).exists)
    bot = {"cli": "bot", "name": "Bot", "harnesses": HARNESSES, "restart": {"max": 3}}
    ok(stack.http.post("/v1/agents", json=bot))
    assert ok(stack.http.get("/v1/agents/Bot?until=ready&wait=50"))["reached"]
    printed = "SELECT count(*) FROM outputs WHERE stream LIKE '%/{}'"
    eventually(lambda: stack.cli.sql(printed.format(stack.workspace)))
    stack.add_trigger("yearly", cron="@yearly", send="Bot", text="Wake up")

    report = carry(stack, copy)
    ok(stack.http.delete("/v1/agents/Bot?wait=50"))
    Path("go").touch()

    assert (report["run_ids"], report["agents_released"]) == (["cancelled", "resumed"], 1)
    assert (report["schedules_off"], copy.trigger("yearly").get("next_at")) == (["yearly"], None)
    assert ok(copy.http.get("/v1/agents/Bot"))["status"] == "released"
    assert "ready>" in copy.http.get("/v1/agents/Bot/output").text
    assert fresh_events(copy) is None
    assert not copy.cli.sql(
        f"SELECT count(*) FROM streams WHERE stream LIKE '%/{copy.workspace}'"
        " AND (wake_at IS NOT NULL OR holders <> '{}')"
    )

    ok(copy.http.post("/v1/runs/resumed/resume"))
    ok(copy.http.post("/v1/runs/cancelled/cancel"))
    ok(copy.http.post("/v1/agents/guests", json={"cli": "guest", "name": "Bot"}))
    assert copy.run("resumed")["status"] == "succeeded"
    assert copy.run("cancelled", "cancelled")
    assert (Path("resumed").read_text(), Path("cancelled").read_text()) == ("x\nx\n", "x\n")


def test_what_waited_for_an_agent_is_a_dead_letter_that_can_be_sent_again(stack, copy):
    guest = {"cli": "guest", "name": "Guest"}
    ok(stack.http.post("/v1/agents/guests", json=guest))
    ok(stack.http.post("/v1/messages", json={"to": "Guest", "text": "Still to do."}))
    carry(stack, copy)
    [message] = messages(copy)
    assert [delivery["state"] for delivery in message["deliveries"]] == ["failed"]

    ok(copy.http.post("/v1/agents/guests", json=guest))
    copy.json("dead-letters", "--resend")
    again = messages(copy)[-1]
    assert (again["text"], again["deliveries"][0]["state"]) == ("Still to do.", "queued")


def test_readers_that_hang_up_leave_room_for_the_next_export(stack):
    stack.publish([event(data=os.urandom(500_000).hex()) for _ in range(4)])
    for _ in range(3):
        with stack.http.stream("GET", "/v1/export") as answer:
            next(answer.iter_raw())

    assert stack.json("export", "all.gz")["blobs"] == 4


def test_a_bad_file_or_a_used_workspace_is_refused_whole(stack, copy, relay):
    stack.publish([event(data=os.urandom(2000).hex()) for _ in range(50)])
    assert stack.json("export", "all.gz")["events"] == 50
    whole = Path("all.gz").read_bytes()
    plain = gzip.decompress(whole)
    for content, cause in [
        (whole[:-3000], "cut off"),
        (gzip.compress(plain.replace(b"ci.done", b"ci.gone", 1)), "checksum does not match"),
        (gzip.compress(plain.replace(b'"version":1', b'"version":2', 1)), "Upgrade Relay"),
    ]:
        Path("bad.gz").write_bytes(content)
        assert cause in copy.json("import", "bad.gz", exits=2)["error"]["message"]
    assert copy.log() == []

    def refusal(*words):
        return relay.refusal(*words, exits=2)

    assert f"{stack.workspace!r} is not empty" in refusal("import", "all.gz")
    assert "No such file" in refusal("import", "missing.gz")
    assert "--force" in refusal("export", "all.gz")
    assert "No such file" in refusal("export", "missing/all.gz")
    assert sorted(path.name for path in Path().iterdir()) == ["all.gz", "bad.gz"]

    def send(key):
        return copy.http.post("/v1/import", content=iter([whole]), headers={"Idempotency-Key": key})

    assert ok(send("same")) == ok(send("same"))
    assert code_of(send("another")) == (409, "WORKSPACE_NOT_EMPTY")
    assert len(copy.log(category="inbound")) == 50


def test_a_part_of_an_import_never_passes_for_the_whole(stack, copy, relay):
    run_id = f"part-{os.urandom(4).hex()}"
    start(stack, run_id, say=sh("true"))
    stack.json("export", "all.gz")
    copy.json("import", "all.gz")
    relay.sql(f"update imports set finished = false where workspace = '{copy.workspace}'")
    lists = ("runs", "agents", "messages", "relays", "costs", "flows", "triggers")
    paths = [*lists, f"runs/{run_id}", f"runs/{run_id}/events", "events?follow=false"]

    def listed_everywhere():
        latest = {"Relay-Position": "latest"}
        runs = ok(stack.http.get("/v1/runs", params={"all": True}, headers=latest))["runs"]
        return copy.workspace in {run["workspace"] for run in runs}

    with signed_in(copy.http) as console:
        answers = [copy.http.get(f"/v1/{path}") for path in paths]
        answers += [copy.post(event()), copy.http.post(f"/v1/runs/{run_id}/resume")]
        assert {code_of(answer) for answer in answers} == {(409, "IMPORT_UNFINISHED")}
        for page in ("runs", f"runs/{run_id}"):
            shown = console.get(page)
            assert (shown.status_code, "has not finished" in shown.text) == (409, True)
        assert not listed_everywhere()
        assert copy.http.get("/v1/tokens").is_success

        relay.sql(f"update imports set finished = true where workspace = '{copy.workspace}'")
        assert all(copy.http.get(f"/v1/{path}").is_success for path in paths)
        assert console.get("runs").is_success
        assert listed_everywhere()


def test_a_part_of_an_import_is_not_found_from_another_workspace(stack, relay):
    start(stack, run_id := f"part-{os.urandom(4).hex()}", say=sh("true"))
    relay.sql(f"insert into imports values ('{stack.workspace}', 'checksum', 'request')")
    elsewhere = {"X-Relay-Workspace": f"{stack.workspace}-b"}
    answer = stack.http.get(f"/v1/runs/{run_id}", headers=elsewhere)
    relay.sql(f"delete from imports where workspace = '{stack.workspace}'")
    assert code_of(answer) == (409, "IMPORT_UNFINISHED")
