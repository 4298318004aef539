"""Events from outside start runs: over HTTP, over NATS, and through hooks."""

import asyncio
import hmac
import json
import os
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import httpx2
import nats
import pytest
from cloudevents.core.bindings.http import (
    HTTPMessage,
    from_structured_event,
    to_binary_event,
    to_structured_event,
)
from cloudevents.core.v1.event import CloudEvent
from standardwebhooks import Webhook

from relay_proto.events.cloudevents import BATCH_MEDIA_TYPE, STRUCTURED_MEDIA_TYPE
from tests.support.events import event
from tests.support.stacks import eventually

AWKWARD = "$(touch x) `y` {{z}} <b> é\n"


@pytest.fixture
def triggered(stack, tmp_path):
    stack.push(tmp_path)
    stack.add_trigger(on="*")
    return stack


def refs(stack, count):
    return [run["handoffs"]["ref"] for run in stack.results(count)]


def test_the_official_sdks_events_start_a_run_in_each_mode(triggered):
    def made(ref):
        attributes = {"type": "ci.done", "source": "/ci", "subject": 'a "b" é%'}
        return CloudEvent(attributes, {"ref": ref})

    batch = b"[%b]" % b",".join(to_structured_event(made(ref)).body for ref in "ab")
    messages = [to_binary_event(made("binary")), to_structured_event(made(AWKWARD + "."))]
    for message in (*messages, HTTPMessage({"Content-Type": BATCH_MEDIA_TYPE}, batch)):
        answer = triggered.http.post("/v1/events", content=message.body, headers=message.headers)
        assert answer.status_code == 202, answer.text

    assert refs(triggered, 4) == ["binary", AWKWARD + ".", "a", "b"]
    for left in triggered.log(category="inbound"):
        read = from_structured_event(HTTPMessage({}, json.dumps(left).encode()))
        assert read.get_subject() == 'a "b" é%'


def test_nothing_of_a_refused_request_is_stored_and_the_next_goes_through(triggered):
    good = event(data={"ref": "good"})
    refused = [[good, event(id="")], event(data="x" * 2**20), event("relay.run.ended")]
    answers = [triggered.post(body) for body in refused]
    assert [(a.status_code, a.json()["code"]) for a in answers] == [
        (400, "EVENT_INVALID"),
        (413, "LIMIT_EXCEEDED"),
        (400, "EVENT_INVALID"),
    ]
    assert answers[0].json()["errors"][0]["path"] == "1.id"
    assert triggered.log(category="inbound") == []

    assert triggered.publish([good, good]) == {"stored": 1, "duplicates": 1}
    assert triggered.publish([]) == {"stored": 0, "duplicates": 0}
    assert refs(triggered, 1) == ["good"]


def test_a_large_event_reaches_its_run_whole(triggered):
    triggered.publish(event(data={"padding": "é" * 150_000, "ref": "large"}))
    assert refs(triggered, 1) == ["large"]
    [left] = triggered.log(category="inbound")
    assert triggered.http.get(left["dataref"]).json()["ref"] == "large"


def test_emit_stores_an_id_once(triggered, tmp_path):
    (tmp_path / "data.json").write_text('{\r\n"ref": "é"}', encoding="utf-8-sig")
    emit = ("emit", "ci.done", "--data", "@data.json", "--id", "build-1")
    assert [triggered.json(*emit)["duplicate"] for _ in range(2)] == [False, True]
    assert refs(triggered, 1) == ["é"]
    assert "--data: Not JSON" in triggered.cli.refusal("emit", "a", "--data", "{", exits=2)


async def test_a_nats_user_publishes_to_its_workspace_and_reaches_nothing_else(triggered):
    user, errors = triggered.json("nats-user", "create"), asyncio.Queue()
    client = await nats.connect(
        user["url"], inbox_prefix=user["inbox_prefix"], error_cb=errors.put, allow_reconnect=False
    )
    own = await client.subscribe(user["subscribe"])

    async def request(body, headers=None):
        return json.loads((await client.request(user["publish"], body, 30, headers=headers)).data)

    binary = {f"ce-{k}": v for k, v in event(datacontenttype="application/json").items()}
    assert await request(json.dumps(event(data={"ref": "plain"})).encode()) == {
        "stored": 1,
        "duplicates": 0,
    }
    assert (await request(b'{"ref": "binary"}', binary))["stored"] == 1
    assert (await request(b"{}", {"Content-Type": STRUCTURED_MEDIA_TYPE}))[
        "code"
    ] == "EVENT_INVALID"
    await client.publish(user["publish"], json.dumps(event(data={"ref": "unasked"})).encode())
    while json.loads((await own.next_msg(30)).data).get("data") != {"ref": "unasked"}:
        pass
    assert await asyncio.to_thread(refs, triggered, 3) == ["plain", "binary", "unasked"]

    for subject in ("relay.in.other", "relay.cmd.orchestrator.get_run", "$JS.API.INFO"):
        await client.publish(subject, b"{}")
        assert "permissions violation" in str(await errors.get()).lower()
    for subject in ("relay.evt.>", "_INBOX.>", user["publish"]):
        await client.subscribe(subject)
        assert "permissions violation" in str(await errors.get()).lower()

    await asyncio.to_thread(triggered.cli.json, "nats-user", "remove", user["user"])
    await asyncio.to_thread(eventually, lambda: not client.is_connected)
    await client.close()


def test_a_github_hook_takes_only_what_is_signed_with_its_secret(triggered):
    hook = triggered.json("hook", "add", "gh", "--kind", "github")
    body = b'{"action": "opened", "ref": "pr-1"}'

    def deliver(secret, body=body):
        headers = {"X-GitHub-Event": "pull_request", "X-GitHub-Delivery": "d1"}
        if secret:
            digest = hmac.digest(secret.encode(), body, "sha256").hex()
            headers["X-Hub-Signature-256"] = f"sha256={digest}"
        return httpx2.post(hook["url"], content=body, headers=headers, trust_env=False)

    refused = [deliver(None), deliver("wrong"), deliver(hook["secret"], b"{")]
    assert [answer.status_code for answer in refused] == [401, 401, 400]
    assert "X-Hub-Signature-256 is wrong" in refused[1].json()["detail"]
    assert [deliver(hook["secret"]).json()["stored"] for _ in range(2)] == [1, 0]
    assert refs(triggered, 1) == ["pr-1"]
    assert [e["type"] for e in triggered.log(category="inbound")] == [
        "com.github.pull_request.opened"
    ]
    assert hook["secret"] not in json.dumps([triggered.log(), triggered.json("hook", "list")])

    triggered.json("hook", "remove", "gh")
    assert deliver(hook["secret"]).status_code == 401


def test_the_secret_of_a_standard_hook_tells_its_workspace(triggered):
    add = ("hook", "add", "billing", "--kind", "standard")
    other = triggered.cli.json(*add, "--workspace", f"{triggered.workspace}-b")
    hook = triggered.json(*add)
    body = '{"type": "invoice.paid", "data": {"ref": "in-1"}}'

    def deliver(secret, minutes_ago=0):
        time = datetime.now(UTC) - timedelta(minutes=minutes_ago)
        headers = {"webhook-id": "m1", "webhook-timestamp": str(int(time.timestamp()))}
        headers["webhook-signature"] = f"v1,old {Webhook(secret).sign('m1', time, body)}"
        return httpx2.post(hook["url"], content=body, headers=headers, trust_env=False)

    assert "timestamp too old" in deliver(hook["secret"], minutes_ago=6).json()["detail"]
    assert deliver(other["secret"]).status_code == 202
    assert triggered.log(category="inbound") == []
    assert deliver(hook["secret"]).status_code == 202
    assert refs(triggered, 1) == ["in-1"]


@pytest.mark.parametrize("prefix", ["webhook", "svix"])
def test_a_hook_takes_the_secret_that_its_sender_issued(triggered, tmp_path, prefix):
    secret = f"whsec_{b64encode(os.urandom(24)).decode()}"
    (file := tmp_path / "secret").write_text(f"{secret}\r\n")
    add = ("hook", "add", "issued", "--kind", "standard", "--secret")
    assert "base64" in triggered.cli.refusal(*add, "not a secret!", exits=2)
    triggered.cli.json(*add, f"@{file}", "--workspace", f"{triggered.workspace}-b")
    hook = triggered.json(*add, f"@{file}")
    body = '{"type": "invoice.paid", "data": {"ref": "in-2"}}'

    def deliver(key):
        now = datetime.now(UTC)
        headers = {
            f"{prefix}-id": "m2",
            f"{prefix}-timestamp": str(int(now.timestamp())),
            f"{prefix}-signature": Webhook(key).sign("m2", now, body),
        }
        return httpx2.post(hook["url"], content=body, headers=headers, trust_env=False).status_code

    assert [deliver("whsec_d3Jvbmc="), deliver(secret)] == [401, 202]
    assert refs(triggered, 1) == ["in-2"]
    assert secret not in json.dumps([hook, triggered.log(), triggered.json("hook", "list")])


def test_a_trigger_whose_path_may_lack_its_data_is_added_with_a_warning(stack):
    matches = ("--match", "branch=main", "--match", "subject=shop", "--match", "data.ok=true")
    added = stack.cli.run(
        "trigger", "add", "bare", "--on", "ci.passed", *matches, "--send", "#ci", "--text", "Go."
    )
    assert (added.returncode, added.stderr) == (
        0,
        "warning: 'branch' is read as an extension attribute. "
        "A field of the data is 'data.branch'.\n",
    )
