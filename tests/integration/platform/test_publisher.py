"""Every committed event goes to JetStream as a CloudEvent, in order."""

import pytest

from relay_platform.bus.jetstream import EVENTS
from relay_platform.log.subscribers import Subscription
from relay_platform.outages import retry_on_outage
from relay_projector.publisher import Publisher
from relay_proto import subjects
from relay_proto.errors import Unavailable
from relay_proto.events.cloudevents import CloudEvent
from relay_proto.traces import traceparent_or_new
from tests.integration.platform.toys import A, B, Noted, add, column, eventually, record


@pytest.fixture
def publish(platform):
    return Subscription(platform.database, Publisher(platform.bus)).catch_up


async def messages(platform):
    jetstream = platform.bus.nats.jetstream()
    count = (await jetstream.stream_info(EVENTS.name)).state.messages
    return [await jetstream.get_msg(EVENTS.name, n + 1) for n in range(count)]


async def positions(platform):
    return [int(CloudEvent.model_validate_json(m.data).id) for m in await messages(platform)]


async def test_an_event_leaves_as_a_cloud_event(runtime, platform, publish):
    trace = traceparent_or_new()
    await record(runtime, A, Noted(value={"z": "\0", "a": 1}), traceparent=trace)
    await publish()

    [message] = await messages(platform)
    assert message.subject == "relay.evt.shop.tally.a"
    assert message.headers["Content-Type"] == "application/cloudevents+json"
    assert message.data.endswith(rb'"data":{"value":{"z":"\u0000","a":1}}}')
    event = CloudEvent.model_validate_json(message.data)
    assert (event.source, event.subject, event.type) == ("/relay/shop/tally", "a", "toy.noted")
    assert (event.specversion, event.relayversion, event.traceparent) == ("1.0", 1, trace)


async def test_events_leave_in_order_and_a_repeated_batch_is_dropped(runtime, platform, publish):
    for stream in (A, B) * 5:
        await add(runtime, stream, times=10)
    await publish()
    await platform.database.execute("UPDATE subscribers SET position = 40")
    await add(runtime, A)
    await publish()

    assert await positions(platform) == list(range(1, 102))


@pytest.mark.parametrize("overheard", [False, True], ids=["alone", "overheard"])
async def test_a_deleted_stream_is_made_again(runtime, platform, publish, overheard):
    async def published():
        await retry_on_outage(publish, "publishing")
        return await positions(platform)

    await add(runtime, A)
    await publish()
    if overheard:  # With any listener, NATS does not say that the stream is gone.
        await platform.bus.nats.subscribe(subjects.ALL_EVENTS)
    await platform.bus.nats.jetstream().delete_stream(EVENTS.name)
    await add(runtime, A, times=3)

    assert await eventually(published) == [2, 3, 4]


async def test_what_nats_missed_is_published_later(runtime, platform, other, publish):
    await other.bus.nats.close()
    await add(runtime, A, times=2)
    with pytest.raises(Unavailable):
        await Subscription(other.database, Publisher(other.bus)).catch_up()

    await publish()

    assert await positions(platform) == [1, 2]
    assert await column(platform.database, "SELECT position FROM parked_events") == []
