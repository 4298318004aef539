"""Pushed flows, triggers, hooks and webhooks."""

import json
import socket

import httpx2

from tests.compat.recording.runs import flow, says
from tests.compat.recording.scene import NOWHERE, done, emit
from tests.support.relay_http import ok

DEPLOY = flow("deploy", deploy=says({"from": "input.image"}, "deployed"))


def _add_trigger(http):
    pushed = {"flow": json.loads(DEPLOY.spec.encode()), "options": {"cwd": NOWHERE}}
    ok(http.post("/v1/flows", json=pushed))
    action = {"run": "deploy", "input": {"image": "data.image"}}
    ok(http.post("/v1/triggers", json={"name": "on-release", "on": "ci.released", **action}))


def record_ended(scene):
    http = scene.ended
    _add_trigger(http)
    ok(http.post("/v1/triggers", json={"name": "yearly", "cron": "@yearly", "run": "deploy"}))
    emit(http, "ci.released", "release-1", image="shop:1")
    emit(http, "ci.released", "release-2", no_image=True)
    scene.wait_for("relay.trigger.fired")
    scene.wait_for("relay.trigger.failed")
    ok(http.post("/v1/hooks", json={"name": "github", "kind": "github"}))
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        url = f"http://127.0.0.1:{receiver.getsockname()[1]}/"
        webhook = ok(http.post("/v1/webhooks", json={"url": url, "types": ["never.sent"]}))
        done(http.delete(f"/v1/webhooks/{webhook['id']}"))
    for path in ("triggers/yearly", "triggers/on-release", "flows/deploy", "hooks/github"):
        done(http.delete(f"/v1/{path}"))


def record_under_way(scene):
    http = scene.under_way
    _add_trigger(http)
    emit(http, "ci.noted", "seen-before")
    hook = ok(http.post("/v1/hooks", json={"name": "ci", "kind": "standard"}))
    scene.notes["hook"] = {
        "path": str(httpx2.URL(hook["url"]).raw_path, "ascii"),
        "secret": hook["secret"],
    }
