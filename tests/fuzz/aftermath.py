"""What the requests have left behind. Each check gives its findings."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.support.stacks import eventually

SCHEMA = Path(__file__).parents[2] / "proto" / "schema.json"
KINDS = "run step attempt agent message mailbox planrelay autopilot trigger flow hook webhook"


def events_of(http):
    lines = http.get("/v1/events?follow=false").text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")][:-1]


def events_unlike_their_schema(events):
    whole = Draft202012Validator(json.loads(SCHEMA.read_bytes()))
    findings = {}
    for event in events:
        name = event["type"] if event["type"].startswith("relay.") else "InboundEvent"
        if error := best_match(whole.evolve(schema={"$ref": f"#/$defs/{name}"}).iter_errors(event)):
            findings[name] = f"{name} at {error.json_path}: {error.message[:500]}"
    return findings.values()


def kinds_of_event_missing(events):
    """Without them, the check above would say little."""
    for start in ("ci.", *(f"relay.{kind}." for kind in KINDS.split())):
        if not any(event["type"].startswith(start) for event in events):
            yield f"No event's type starts with {start}"


def parked_events(cli, http):
    eventually(lambda: http.get("/v1/status").json()["lag"] <= 0)
    parked = cli.sql("SELECT array_agg(p::text) FROM parked_events p")
    return [f"Parked: {row[:1000]}" for row in parked or ()]


def logged_errors(cli):
    logs = list(cli.home.path.rglob("*.log*"))
    assert "gateway.log" in {log.name for log in logs}
    findings = {}
    for log in logs:
        for line in log.read_text(errors="replace").split("\n"):
            if '"level": "error"' in line or "Traceback" in line:
                text = line.replace("\\n", "\n")
                findings[text[-80:]] = f"{log.name}: {text[:200]} ...\n{text[-1200:]}"
    return findings.values()
