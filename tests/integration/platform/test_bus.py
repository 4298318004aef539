"""Requests and replies over NATS."""

import asyncio
import json

import pytest

from relay_platform.bus.client import MAX_BODY_BYTES, Bus
from relay_platform.bus.servers import NatsServers
from relay_platform.log.stores import EncodedAnswer
from relay_proto.errors import (
    InvalidInput,
    InvalidSettings,
    LimitExceeded,
    NobodyListens,
    RelayError,
    Unavailable,
)
from relay_proto.faults import Fault
from relay_proto.limits import KIB, MIB
from relay_proto.model import Model
from relay_proto.streams import Command
from relay_proto.traces import traceparent_or_new
from tests.integration.platform.toys import eventually, origin


class Said(Model):
    text: str


class Echo(Command[Said]):
    subject = "relay.cmd.toy.echo"
    text: str = ""


class Poke(Echo):
    subject = "relay.node.{node}.poke"


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """Real callers try again after a timeout. These try once, on a machine that may be busy."""
    monkeypatch.setattr(Command, "timeout_seconds", 30)


async def serve(platform, kind=Echo, node="", raises=None):
    """Gives the list of the origins that it has heard from."""
    heard = []

    async def echo(origin, command):
        heard.append(origin)
        if raises:
            raise raises
        return EncodedAnswer(Said(text=command.text).encode(), 7)

    await platform.bus.serve(kind, echo, node)
    await platform.bus.nats.flush()
    return heard


async def test_a_request_carries_its_origin_to_one_replica(platform, other):
    here, there = await serve(platform), await serve(other)
    sender = origin(traceparent=traceparent_or_new(), sealed="sealed")

    assert await platform.bus.request(sender, Echo(text="a\nb\0")) == (Said(text="a\nb\0"), 7)
    assert here + there == [sender]


async def test_only_a_body_too_big_for_the_bus_goes_as_a_blob(platform, other, database):
    await serve(other)
    room = MAX_BODY_BYTES - len(Echo().encode())

    for size, blobs in [(room, 0), (room + 1, 1), (3 * MIB, 2)]:
        said, _ = await platform.bus.request(origin(), Echo(text="x" * size))
        assert len(said.text) == size
        assert await database.fetchval("SELECT count(*) FROM blobs") == blobs


async def test_a_big_secret_and_a_big_body_get_through_together(platform):
    heard = await serve(platform)

    said, _ = await platform.bus.request(origin(sealed="s" * 900 * KIB), Echo(text="x" * 400 * KIB))

    assert (len(heard[0].sealed), len(said.text)) == (900 * KIB, 400 * KIB)


async def test_a_secret_too_big_for_the_bus_is_refused_for_good(platform):
    await serve(platform)

    with pytest.raises(LimitExceeded, match="environment"):
        await platform.bus.request(origin(sealed="s" * MIB), Echo())


async def test_a_refusal_arrives_as_itself(platform):
    fault = Fault(path="name", message="Too short.")
    await serve(platform, raises=InvalidInput("No.", [fault]))

    with pytest.raises(InvalidInput) as refusal:
        await platform.bus.request(origin(), Echo())
    assert (refusal.value.message, refusal.value.faults) == ("No.", (fault,))


async def test_a_refusal_too_big_for_the_bus_arrives_shortened(platform):
    faults = [Fault(path="\0" * 2000, message="\0" * 2000)] * 500
    await serve(platform, raises=InvalidInput("No. " + "\0" * MIB, faults))

    with pytest.raises(InvalidInput, match=r"^No\.") as refusal:
        await platform.bus.request(origin(), Echo())
    assert refusal.value.faults


async def test_a_bug_is_named_but_not_quoted(platform):
    await serve(platform, raises=KeyError("hunter2"))

    with pytest.raises(RelayError, match="KeyError") as refusal:
        await platform.bus.request(origin(), Echo())
    assert refusal.value.code == "INTERNAL"
    assert "hunter2" not in str(refusal.value)


async def test_no_listener_and_a_listeners_outage_are_both_unavailable(platform):
    with pytest.raises(Unavailable, match="Nothing listens"):
        await platform.bus.request(origin(), Echo())

    await serve(platform, raises=ConnectionRefusedError())
    with pytest.raises(Unavailable, match="ConnectionRefusedError"):
        await platform.bus.request(origin(), Echo())


async def test_a_frozen_replica_is_unavailable_after_the_timeout(platform, monkeypatch):
    monkeypatch.setattr(Command, "timeout_seconds", 0.05)
    await platform.bus.nats.subscribe(Echo.subject)

    with pytest.raises(Unavailable, match="Nothing answered"):
        await platform.bus.request(origin(), Echo())


async def test_bad_frames_are_refused_and_the_service_goes_on(platform):
    heard = await serve(platform)
    head = b'{"origin":%b' % origin().encode()
    frames = {
        b"": "INVALID_REQUEST",
        b"\xff\xfe\n{}": "INVALID_REQUEST",
        b"{}\n{}": "INVALID_REQUEST",
        head + b'}\n{"text":5}': "INVALID_REQUEST",
        head + b',"blob":"short"}\n': "INVALID_REQUEST",
        head + b',"blob":"%b"}\n' % (b"0" * 64): "BLOB_MISSING",
    }

    for frame, code in frames.items():
        reply = await platform.bus.nats.request(Echo.subject, frame, timeout=10)
        assert json.loads(reply.data)["problem"]["code"] == code
    assert heard == []
    assert await platform.bus.request(origin(), Echo(text="ok")) == (Said(text="ok"), 7)


async def test_a_command_for_one_node_reaches_only_that_node(platform):
    one, two = await serve(platform, Poke, "one"), await serve(platform, Poke, "two")

    await platform.bus.tell(origin(), Poke(), "two")

    await eventually(lambda: two)
    assert one == []


async def test_a_wrong_password_is_refused_at_once(servers, platform):
    url = servers.stack.nats_url.replace(servers.stack.identity.nats_password, "wrong")

    with pytest.raises(InvalidSettings, match="RELAY_NATS_URL"):
        await asyncio.wait_for(Bus(platform.blobs).connect(NatsServers.of(url), "test"), 10)


async def test_a_replica_that_drains_answers_what_it_has_and_gets_no_more(platform, other):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def slowly(origin, command):
        began.set()
        await may_end.wait()
        return EncodedAnswer.of(Said(text="late"))

    await platform.bus.serve(Poke, slowly, "pool")
    await platform.bus.nats.flush()
    asking = asyncio.create_task(other.bus.request(origin(), Poke(), "pool"))
    await began.wait()

    draining = asyncio.create_task(platform.bus.drain())
    await platform.bus.nats.flush()
    with pytest.raises(NobodyListens):
        await other.bus.request(origin(), Poke(), "pool")
    assert not draining.done()
    may_end.set()

    assert (await asking)[0].text == "late"
    await draining
