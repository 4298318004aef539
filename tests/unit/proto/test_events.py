"""Events as they are stored, and as they leave."""

import json
import subprocess
import sys

import pytest

from relay_proto.content import Content
from relay_proto.events.cloudevents import CloudEvent, encode_cloud_event
from relay_proto.runs import commands, events
from relay_proto.streams import Event, RecordedEvent, Stream, decode_event
from tests.support import runs


@pytest.fixture(scope="module")
def history():
    run = runs.given(p=runs.parallel("a"), a=runs.prompt(max_retries=1, output={"handoff": "h"}))
    run.after(runs.fails("a", cost=0.1), runs.wake(2), runs.spends("a", 0.1), runs.lose())
    run.after(runs.cancel(), runs.resume(), runs.succeeds("a", handoff=Content.of(b'"\0\xc3\xa9"')))
    body = {"gate": runs.ask(message="{{index}}", timeout=9), "nap": runs.wait(1, "gate")}
    mapped = runs.given_input(["é" * 5000], each=runs.each(body, worktree={}))
    mapped.after(runs.answer(ok=True), runs.wake(1))
    told = runs.given(ci=runs.listen(match={"id": "a"}, timeout=9)).after(runs.offer("a"))
    return [event for event, _ in run.log + mapped.log + mapped.fork("nap").log + told.log]


def test_every_event_of_a_run_is_read_as_it_was_written(history):
    kinds = {kind for kind in vars(events).values() if getattr(kind, "upcasters", None) is not None}
    of_pushed_flows = {events.FlowPushed, events.FlowRemoved}
    assert {type(event) for event in history} == kinds - {Event} - of_pushed_flows
    for event in history:
        assert decode_event(event.type, event.schema_version(), event.encode()) == event


def test_an_event_is_read_in_a_process_that_has_not_imported_its_module():
    program = (
        "from relay_proto.streams import decode_event;"
        "print(type(decode_event('relay.token.revoked', 1, b'{}')).__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "TokenRevoked\n"


def test_a_field_from_a_later_release_is_ignored():
    event = decode_event("relay.step.queued", 1, b'{"step": "a", "pool": "p", "new": 1}')
    assert event == events.StepQueued(step="a", pool="p")


@pytest.mark.parametrize(("kind", "version"), [("relay.step.queued", 2), ("relay.step.danced", 1)])
def test_an_event_from_a_later_release_asks_for_an_upgrade(kind, version):
    with pytest.raises(ValueError, match="Upgrade Relay"):
        decode_event(kind, version, b"{}")


@pytest.mark.parametrize(
    ("version", "data"), [(1, b'{"minutes": 2}'), (2, b'{"seconds": 120}'), (3, b'{"ms": 120000}')]
)
def test_an_old_shape_passes_through_each_later_upcaster(monkeypatch, version, data):
    monkeypatch.setattr(Event, "_by_type", {})

    class Slept(Event):
        type = "test.slept"
        upcasters = (
            lambda old: {"seconds": old["minutes"] * 60},
            lambda old: {"ms": old["seconds"] * 1000},
        )
        ms: int

    assert decode_event("test.slept", version, data) == Slept(ms=120_000)


def test_a_cloud_event_carries_the_stored_data_byte_for_byte():
    data = b'{"z":1.0,"a":"\\u0000"}'
    stream = Stream("run", "r1", "home").key
    recorded = RecordedEvent(2**40, stream, 3, "t", 1, runs.START, "c", "me", "trace", False, data)
    encoded = encode_cloud_event(recorded)
    event = CloudEvent.model_validate_json(encoded)
    assert data in encoded
    assert (event.id, event.source, event.subject) == (str(2**40), "/relay/home/run", "r1")
    assert (event.time, event.data) == (runs.START, json.loads(data))


def test_a_command_knows_the_type_of_its_answer():
    assert commands.ClaimAttempt.answer_type() is commands.ClaimResult
    assert commands.ReadOutput.answer_type() is commands.OutputChunk
