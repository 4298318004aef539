"""What keeps the fuzzing harmless."""

import json
from types import SimpleNamespace

import pytest

from tests.fuzz.examples import Request
from tests.fuzz.pins import UNSERVED_POOL, pinned

WORLD = SimpleNamespace(folder="/scratch", receiver_url="http://127.0.0.1:1/in")
PLACE = {"cwd": "BAD", "env": {"PATH": "p"}, "worktree": {"repo": "BAD"}}
STEPS = {
    "a": {"kind": "script", "run": "BAD", **PLACE},
    "agent_a": {"kind": "agent", "cli": "BAD", "args": ["BAD"]},
    "c": {"kind": "prompt", "provider": "BAD", "output": {"schema": {"$ref": "BAD"}}},
}


@pytest.mark.parametrize(
    "body",
    [
        {"flow": {"steps": {"m": {"kind": "map", "body": STEPS}}}, "options": {"provider": "BAD"}},
        {"cli": "BAD", "harnesses": {"h": {"command": "BAD"}}, "base_env": {"PATH": "p"}, **PLACE},
        b'{"url": "BAD"}',
    ],
)
def test_no_program_folder_or_address_is_left_as_it_was_generated(body):
    sent = json.dumps(pinned(Request(body=body), "any", WORLD).body)
    assert "BAD" not in sent
    assert '"PATH"' not in sent


def test_a_pilot_goes_to_a_pool_that_nothing_serves():
    request = Request(body={"agent_a": {"cli": "claude", "cwd": "BAD"}, "pool": "default"})
    assert pinned(request, "start_autopilot", WORLD).body == {
        "agent_a": {"cli": "claude", "cwd": "/scratch"},
        "pool": UNSERVED_POOL,
    }
