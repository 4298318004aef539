"""The JSON Schema, OpenAPI and AsyncAPI files. `make lint` checks that they are fresh."""

import json
import re
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
import schemathesis
from jsonschema import Draft202012Validator

from relay_proto import subjects
from relay_proto.events.cloudevents import encode_cloud_event
from relay_proto.runs.events import StepQueued
from relay_proto.streams import RecordedEvent, Stream
from tests.support import runs
from tests.support.planrelay import contract

ROOT = Path(__file__).parents[3]
FILES = {path.name: json.loads(path.read_bytes()) for path in (ROOT / "proto").glob("*.json")}
SCHEMA, OPENAPI, ASYNCAPI = (FILES[f"{name}.json"] for name in ("schema", "openapi", "asyncapi"))
OPERATIONS = [one for methods in OPENAPI["paths"].values() for one in methods.values()]


def references(value):
    if isinstance(value, dict):
        yield from [value["$ref"]] if "$ref" in value else ()
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from references(member)


def fits(name, value):
    whole = Draft202012Validator(SCHEMA)
    return whole.evolve(schema={"$ref": f"#/$defs/{name}"}).is_valid(value)


def in_proto(pattern):
    sources = (path.read_text() for path in (ROOT / "proto" / "relay_proto").rglob("*.py"))
    return [found for source in sources for found in re.findall(pattern, source)]


def test_a_stale_file_is_named_with_the_way_to_mend_it(tmp_path):
    shutil.copy(ROOT / "proto" / "schema.json", tmp_path)
    (tmp_path / "openapi.json").write_text("{}")
    command = [sys.executable, "-m", "tools.contracts", "--check", "--folder", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    pages = "../docs/reference/cli.md, ../docs/reference/settings.md"
    assert f"openapi.json, asyncapi.json, {pages}. Run `make contracts`" in result.stderr


def test_the_files_are_valid():
    Draft202012Validator.check_schema(SCHEMA)
    schemathesis.openapi.from_dict(OPENAPI).validate()


@pytest.mark.parametrize("name", sorted(FILES))
def test_every_reference_resolves(name):
    found = set(references(FILES[name]))
    assert len(found) > 100
    for reference in found:
        file, _, pointer = reference.partition("#")
        target = reduce(dict.get, pointer.split("/")[1:], FILES[file or name])
        assert isinstance(target, dict), reference


def test_every_event_type_in_the_source_is_described():
    types = set(in_proto(r'\n    type = "(relay\.[\w.]+)"')) - {"relay.inbound.received"}
    assert set(ASYNCAPI["channels"]["events"]["messages"]) == {*types, "InboundEvent"}


def test_every_subject_has_a_channel():
    addresses = [channel["address"] or "" for channel in ASYNCAPI["channels"].values()]
    commands = {one for one in addresses if one.startswith(("relay.cmd.", "relay.node."))}
    assert len(commands) == len(in_proto(r"\n    subject = "))
    assert "relay.cmd.spawner.spawn.{pool}" in commands
    for wildcard in (subjects.ALL_EVENTS, subjects.ALL_INBOUND, subjects.ALL_WORK):
        assert any(address.startswith(wildcard[:-1]) for address in addresses), wildcard
    assert subjects.DIGEST in addresses


def test_an_event_fits_the_schema_only_with_the_data_of_its_type():
    queued, stream = StepQueued(step="a", pool="p"), Stream("run", "r1", "home").key
    recorded = RecordedEvent(7, stream, 3, queued.type, 1, runs.START, "c", "me", "t", False, b"")
    event = json.loads(encode_cloud_event(recorded._replace(data=queued.encode())))
    whole = Draft202012Validator(SCHEMA)
    assert whole.is_valid(event)
    assert not whole.is_valid(event | {"data": {"step": 1}})
    assert not whole.is_valid(event | {"type": "relay.run.started"})


@pytest.mark.parametrize(
    ("step", "is_valid"),
    [
        ({"kind": "script", "run": "echo hi"}, True),
        ({"kind": "map", "over": "input.a", "body": {"b": {"kind": "terminal"}}}, True),
        ({"kind": "wait", "event": "ci.done", "match": {"id": {"from": "input.id"}}}, True),
        ({"run": ["echo"]}, False),
        ({"kind": "script", "run": ["echo"], "retries": 1}, False),
    ],
)
def test_a_flow_is_described_as_it_is_taken(step, is_valid):
    assert fits("FlowSpec", {"name": "n", "version": "1", "steps": {"a": step}}) is is_valid


def test_a_contract_is_described():
    assert fits("Contract", contract())
    assert not fits("Contract", contract(summary=""))


def test_a_fields_docstring_describes_it_in_a_subclass_too():
    said = "With none, the steps run in a fresh folder."
    assert SCHEMA["$defs"]["RunOptions"]["properties"]["cwd"]["description"] == said
    requested = OPENAPI["components"]["schemas"]["RequestedOptions"]
    assert requested["properties"]["cwd"]["description"] == said


def test_every_operation_has_a_readable_id_and_refuses_with_a_problem_document():
    ids = [operation["operationId"] for operation in OPERATIONS]
    assert len(set(ids)) == len(ids)
    assert {"start_run", "follow_events"} < set(ids)
    refusal = {"$ref": "#/components/responses/Refusal"}
    assert all(operation["responses"]["4XX"] == refusal for operation in OPERATIONS)
    assert list(OPENAPI["components"]["responses"]["Refusal"]["content"]) == [
        "application/problem+json"
    ]
    assert "ValidationError" not in json.dumps(OPENAPI)
