"""JetStream only carries work, so it may be wiped at any moment."""

import asyncio
import shutil

import pytest

from relay_platform.bus import jetstream
from relay_platform.bus.jetstream import WORK, WorkQueue, ensure_stream, require_stream
from relay_platform.outages import OUTAGE_ERRORS, run_every
from relay_proto import subjects
from relay_proto.errors import InvalidSettings
from tests.integration.platform.toys import eventually


async def offer(platform, body, pool="default"):
    """Until it is stored, as a stream's wake-up would."""

    async def stored():
        try:
            headers = {"Nats-Msg-Id": body.decode()}
            publish = platform.bus.nats.jetstream().publish
            return await publish(subjects.work(pool), body, headers=headers)
        except OUTAGE_ERRORS:
            return None

    await eventually(stored)


def pulling(platform, background):
    taken = []
    queue = WorkQueue(platform.bus, "default", lambda message: taken.append(message.data))
    background(run_every(0, lambda: queue.pull(10), "pulling"))
    return taken


async def test_a_pull_takes_no_more_than_it_asks_and_only_from_its_pool(platform):
    await ensure_stream(platform.bus, WORK)
    for body, pool in [(b"1", "gpu"), (b"2", "default"), (b"3", "default"), (b"4", "default")]:
        await offer(platform, body, pool)
    default, gpu = [], []

    await WorkQueue(platform.bus, "default", default.append).pull(2)
    await WorkQueue(platform.bus, "gpu", gpu.append).pull(1)

    assert [message.data for message in default] == [b"2", b"3"]
    assert [message.data for message in gpu] == [b"1"]


async def test_work_that_is_handed_back_goes_to_another_spawner(platform, other):
    await ensure_stream(platform.bus, WORK)
    await offer(platform, b"job")
    first, second = [], []

    await WorkQueue(platform.bus, "default", first.append).pull(1)
    await first[0].nak()
    await WorkQueue(other.bus, "default", second.append).pull(1)

    assert [message.data for message in second] == [b"job"]


async def test_an_open_pull_gets_nothing_once_its_spawner_has_left(platform, other, background):
    left, stayed = [], []
    queue = WorkQueue(platform.bus, "default", left.append)
    await ensure_stream(platform.bus, WORK)
    await offer(platform, b"before")
    background(queue.pull(10))
    await eventually(lambda: left)

    await queue.leave()
    await offer(platform, b"after")
    await WorkQueue(other.bus, "default", stayed.append).pull(1)

    assert [message.data for message in (*left, *stayed)] == [b"before", b"after"]
    assert (len(left), stayed[0].metadata.num_delivered) == (1, 1)


@pytest.mark.parametrize("exists", [False, True])
async def test_replicas_on_a_lone_server_stop_the_service(platform, exists):
    if exists:
        await ensure_stream(platform.bus, WORK)
    platform.bus.replicas = 3

    with pytest.raises(InvalidSettings, match="RELAY_NATS_REPLICAS"):
        await require_stream(platform.bus, WORK)


async def test_a_spawner_that_starts_leaves_the_consumer_of_the_others_alone(platform, other):
    """Deleting a consumer while another spawner makes it can break it for good."""
    await ensure_stream(platform.bus, WORK)
    await offer(platform, b"taken")
    await WorkQueue(platform.bus, "default", lambda message: None).pull(1)
    await offer(platform, b"next")
    taken = []

    await WorkQueue(other.bus, "default", taken.append).pull(1)

    assert [message.data for message in taken] == [b"next"]


async def test_nothing_of_the_queue_is_on_disk_to_come_back_torn_after_a_kill(servers, platform):
    await ensure_stream(platform.bus, WORK)
    await offer(platform, b"before")
    await WorkQueue(platform.bus, "default", lambda message: None).pull(1)

    assert not list(servers.stack.layout.nats_store.rglob(WORK.name + "/*/*"))


async def test_work_flows_again_after_its_stream_is_deleted(platform, background):
    taken = pulling(platform, background)
    await offer(platform, b"before")
    await eventually(lambda: taken)

    await platform.bus.nats.jetstream().delete_stream(WORK.name)
    await offer(platform, b"after")

    await eventually(lambda: b"after" in taken)
    assert taken == [b"before", b"after"]


async def test_work_flows_again_after_nats_restarts_with_no_storage(
    servers, platform, background, monkeypatch
):
    monkeypatch.setattr(jetstream, "PULL_SECONDS", 0.2)
    taken = pulling(platform, background)
    await offer(platform, b"before")
    await eventually(lambda: taken)

    await asyncio.to_thread(servers.stop, "nats")
    shutil.rmtree(servers.stack.layout.nats_store)
    await asyncio.to_thread(servers.start, "nats")
    await offer(platform, b"after")

    await eventually(lambda: b"after" in taken)
    assert taken == [b"before", b"after"]
