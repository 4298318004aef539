"""Tokens with roles."""

from tests.compat.recording.scene import done
from tests.support.relay_http import ok


def record_ended(scene):
    made = ok(scene.ended.post("/v1/tokens", json={"role": "owner", "name": "laptop"}))
    done(scene.ended.delete(f"/v1/tokens/{made['id']}"))
    scene.notes["revoked_token"] = made["token"]


def record_under_way(scene):
    made = ok(scene.under_way.post("/v1/tokens", json={"role": "viewer", "name": "dashboard"}))
    scene.notes["viewer_token"] = made["token"]
