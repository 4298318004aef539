"""The last word on each request: nothing generated names a program, a folder or an address."""

import json
from contextlib import suppress
from dataclasses import replace

from tests.fuzz.world import QUIET_PROGRAM, READING_PROGRAM, WORKSPACE

LONGEST_WAIT = 0.01
UNSERVED_POOL = "unserved"
_DROPPED = {
    *("args", "harnesses", "worktree", "pool", "prompt_file", "extends"),
    *("$ref", "$dynamicRef", "$schema", "$id"),
}
_VARIABLES = ("env", "base_env")


def pinned(request, operation_id, world):
    body = request.body
    if isinstance(body, bytes) and operation_id != "put_blob":
        with suppress(ValueError):
            body = json.loads(body)
    body = _pinned(body, world, under=None)
    if operation_id == "start_autopilot" and isinstance(body, dict):
        body["pool"] = UNSERVED_POOL  # A pilot can only be a vendor's CLI, so none may start.
    if operation_id == "prune_workspace" and isinstance(body, dict):
        body["dry_run"] = True  # The other operations, and the checks at the end, need the log.
    query, headers = _brief(request.query, operation_id), _at_home(request.headers)
    return replace(request, body=body, query=query, headers=headers)


def _pinned(value, world, under):
    if isinstance(value, list):
        return [_pinned(item, world, under) for item in value]
    if not isinstance(value, dict):
        return value
    if under in _VARIABLES:
        return {f"FUZZ_{name}": text for name, text in value.items()}
    fields = {k: _pinned(v, world, k) for k, v in value.items() if k not in _DROPPED}
    fixed = {"cwd": world.folder, "url": world.receiver_url}
    if under not in ("agent_a", "agent_b") or "kind" in fields:
        fixed["cli"] = READING_PROGRAM
    if "kind" in fields:  # A step. A trigger's `run` is only the name of a flow.
        fixed["run"] = [QUIET_PROGRAM]
    fields |= {name: pin for name, pin in fixed.items() if name in fields}
    if under == "options" or fields.get("kind") == "prompt":
        fields["provider"] = "scripted"
    return fields


def _brief(query, operation_id):
    """No request stays open."""
    query = dict(query)
    if operation_id in ("follow_events", "follow_run_events"):
        query["follow"] = "false"
    if operation_id == "wait_for_turn":
        query.setdefault("wait", 0)
    if isinstance(query.get("wait"), list):
        query["wait"] = LONGEST_WAIT
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if LONGEST_WAIT < float(query["wait"]) <= 50:
            query["wait"] = LONGEST_WAIT
    return query


def _at_home(headers):
    """A position that the log has not reached is waited for, and then rightly answered with 503."""
    headers = dict(headers)
    if str(headers.get("Relay-Position")).strip().isdecimal():
        headers["Relay-Position"] = "1"
    return {"X-Relay-Workspace": WORKSPACE} | headers
