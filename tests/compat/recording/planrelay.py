"""Relays with each ending, and one in the middle of its discussion."""

import json
import shlex
import sys

from relay_harness.providers.opencode import OpenCodeProvider
from tests.compat.recording.scene import NOWHERE, done
from tests.support import acp_agent
from tests.support.planrelay import MODERATED, MODERATOR, OWNER, SETUP, A, B, contract
from tests.support.relay_http import Hosted, ok
from tests.support.stacks import eventually

REJECTIONS = 5


def record_ended(scene):
    http = scene.ended
    ok(http.put("/v1/workspace", json={"plan": "developer"}))
    ok(http.post("/v1/templates", json=SETUP | {"name": "paging"}))
    for name in ("backend", "unwanted"):
        ok(http.post("/v1/presets", json={"name": name, "agent": SETUP[A]}))
    done(http.delete("/v1/presets/unwanted"))
    _agreed(scene, Hosted(http, **MODERATED).join())
    _unresolved(Hosted(http).join())
    _on_autopilot(scene, Hosted(http))


def _agreed(scene, relay):
    scene.wait_for("relay.planrelay.stalled")
    ok(relay.call(MODERATOR, "POST", "notes", {"text": "Mind the last page."}))
    relay.converge().agree()
    ok(relay.call(MODERATOR, "POST", "concerns", {"text": "What if a row is deleted?"}))
    ok(relay.call(MODERATOR, "POST", "concerns/C1/clear"))
    ok(relay.call(OWNER, "PUT", "authorizations", {"implement": True}))


def _unresolved(relay):
    relay.converge()
    ok(relay.call(OWNER, "POST", "rounds", {"rounds": 1}))
    ok(relay.say(A, 3, converged=True))
    ok(relay.say(B, 4, converged=True))
    for number in range(REJECTIONS):
        hash = ok(relay.call(A, "PUT", "contract", contract(summary=f"Draft {number}.")))["hash"]
        review = {"hash": hash, "accept": False, "objections": ["It skips rows."]}
        ok(relay.call(B, "POST", "contract/review", review))


def _on_autopilot(scene, relay):
    """The only `opencode` on the pilots' PATH is a stand-in, which takes no turn."""
    configured = {"jsonrpc": "2.0", "method": "_relay/event", "params": {"type": "configured"}}
    (programs := scene.scratch / "programs").mkdir()
    (programs / "opencode").write_text(
        "#!/bin/sh\n"
        f'[ "$1" = --version ] && echo {OpenCodeProvider.lowest_version} && exit\n'
        f"echo {shlex.quote(json.dumps(configured))}\n"
        f"exec {shlex.join([sys.executable, '-P', acp_agent.__file__, '{}'])}\n"
    )
    (programs / "opencode").chmod(0o755)
    pilot = {"cli": "opencode", "cwd": NOWHERE}
    around = {"base_env": {"PATH": str(programs), "HOME": str(scene.scratch)}, "billing": "api"}
    ok(relay.call(OWNER, "POST", "autopilot", {A: pilot, B: pilot, **around}))
    eventually(lambda: relay.view["autopilot"]["state"] == "stopped")
    ok(relay.call(OWNER, "POST", "cancel"))


def record_under_way(scene):
    ok(scene.under_way.put("/v1/workspace", json={"plan": "starter"}))
    relay = Hosted(scene.under_way).join()
    ok(relay.say(A, 1, "Pages of 20, by cursor.", questions=["Does the list jump to a page?"]))
    scene.notes["relay"] = {"id": relay.id, "tokens": relay.tokens}
