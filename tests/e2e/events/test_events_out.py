"""The log as server-sent events, and as webhooks."""

import json
import socket
import threading
import time

import httpx2
from standardwebhooks import Webhook

from tests.support.events import event, ids_got, receiver
from tests.support.stacks import eventually


def test_a_reader_resumes_after_its_last_id_and_gets_only_what_it_chose(stack):
    kinds = ["ci.began", "ci.done", "ci_done", "ci.done.late", "cd.done"]
    stack.publish(
        [event(kind, id=kind, subject="a\\" * (kind == "ci.done") or None) for kind in kinds]
    )

    def ids(**filters):
        return [one["id"] for one in stack.log(**filters)]

    assert ids(type="ci.done") == ids(subject="a\\") == ["ci.done"]
    assert ids(type=["ci.*", "cd.done"]) == ["ci.began", "ci.done", "ci.done.late", "cd.done"]
    assert ids(category="inbound") == kinds
    assert [one["type"] for one in stack.log(subject=stack.workspace)] == [
        "relay.workspace.created"
    ]

    last = {"Last-Event-ID": stack.log(type="ci.done")[0]["relayposition"]}
    with stack.http.stream("GET", "/v1/events", params={"type": "ci.*"}, headers=last) as stream:
        frames = (json.loads(frame.data)["id"] for frame in httpx2.EventSource(stream))
        assert next(frames) == "ci.done.late"
        stack.publish(event(id="live"))
        assert next(frames) == "live"


def test_a_reader_that_takes_nothing_holds_up_no_other(stack):
    with stack.http.stream("GET", "/v1/events") as stalled:
        for _ in range(4):
            stack.publish([event(data="x" * 40_000) for _ in range(100)])
        assert len(stack.log(category="inbound")) == 400
        assert stalled.status_code == 200


def test_a_webhook_gets_its_events_signed_whole_and_in_order_through_failures(stack):
    stack.publish(event(id="before"))
    with receiver(lambda count: 503 if count < 2 else 200) as target:
        added = stack.json("webhook", "add", f"{target.url}?key=k3y", "--types", "ci.*,cd.done")
        stack.publish([event(id="a", data="é" * 90_000), event("other"), event("cd.done", id="b")])
        eventually(lambda: stack.json("webhook", "list")["webhooks"][0]["delivered"] == 2)

    assert ids_got(target) == ["a", "a", "a", "b"]
    assert len({headers["webhook-id"] for headers, _ in target.got}) == 2
    verified = [Webhook(added["secret"]).verify(body, headers) for headers, body in target.got]
    assert verified[2]["data"] == "é" * 90_000
    assert "k3y" not in json.dumps([stack.log(category="webhook"), stack.json("webhook", "list")])
    stack.json("webhook", "remove", added["id"])
    assert stack.json("webhook", "list") == {"webhooks": []}


def test_a_webhook_loses_no_event_to_a_400_and_names_one_that_it_refused(stack):
    statuses = [400, 400, 400, 204, 422, 422, 422, 204]
    with receiver(statuses.__getitem__) as target:
        stack.http.post("/v1/webhooks", json={"url": target.url, "types": ["ci.done"]})
        stack.publish([event(id=name) for name in ("kept", "refused", "last")])
        refused = stack.log(type="ci.done")[1]["relayposition"]

        def listed():
            return stack.http.get("/v1/webhooks").json()["webhooks"][0]

        eventually(lambda: listed()["delivered"] == 2)

    assert ids_got(target) == [*["kept"] * 4, *["refused"] * 3, "last"]
    assert listed()["dropped"] == 1
    assert f"position {refused} was dropped" in listed()["last_error"]


def test_a_webhook_that_asks_for_a_pause_gets_it(stack):
    times = []

    def answer(count):
        times.append(time.monotonic())
        return 204 if count else 429

    with receiver(answer, [("Retry-After", "1")]) as target:
        stack.http.post("/v1/webhooks", json={"url": target.url, "types": ["ci.done"]})
        stack.publish(event())
        eventually(lambda: len(times) == 2)

    assert times[1] - times[0] > 0.95


def test_dead_targets_hold_up_no_other_and_say_what_is_wrong(stack):
    thawed = threading.Event()
    with (
        socket.socket() as closed,
        receiver(lambda _: thawed.wait() and 204) as hanging,
        receiver(lambda _: 410) as gone,
        receiver() as sound,
    ):
        closed.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{closed.getsockname()[1]}/", hanging.url, gone.url, sound.url]
        for url in urls:
            stack.http.post("/v1/webhooks", json={"url": url, "types": ["ci.done"]})
        stack.publish([event(id=str(number)) for number in range(20)])

        def listed():
            return stack.http.get("/v1/webhooks").json()["webhooks"]

        wanted = [("retrying", 0), ("active", 0), ("disabled", 0), ("active", 20)]
        try:
            eventually(lambda: [(one["status"], one["delivered"]) for one in listed()] == wanted)
            assert "could not be reached" in listed()[0]["last_error"]
        finally:
            thawed.set()
            for one in listed():
                stack.http.delete(f"/v1/webhooks/{one['id']}")
    assert (ids_got(gone), ids_got(sound)) == (["0"], list(map(str, range(20))))
