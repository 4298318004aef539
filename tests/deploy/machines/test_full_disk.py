"""A whole stack on a small disk of its own."""

import asyncio
import os
import shutil
from contextlib import suppress

import nats
import pytest

from relay_cli.stack.state import Stack
from tests.support.stacks import eventually


async def events_in_nats(user):
    """None while JetStream does not answer."""
    with suppress(OSError, nats.errors.Error):
        url = Stack.of(user.home).nats_url
        async with await nats.connect(
            url, allow_reconnect=False, max_reconnect_attempts=1
        ) as client:
            return (await client.jetstream(timeout=1).stream_info("RELAY_EVENTS")).state.messages
    return None


async def write_until_it_fails(user, ballast):
    """Through the stream that the projector writes to. Gives how many writes succeeded."""
    async with await nats.connect(Stack.of(user.home).nats_url) as client:
        for written in range(100):
            with suppress(OSError):  # Others free a little meanwhile.
                os.posix_fallocate(
                    ballast.fileno(),
                    ballast.seek(0, os.SEEK_END),
                    shutil.disk_usage(user.folder).free,
                )
            try:
                await client.jetstream(timeout=1).publish("relay.evt.test.filler.1", bytes(65536))
            except nats.errors.Error:
                return written
    pytest.fail("The disk never filled.")


@pytest.mark.parametrize("debian", [None, "sid"], ids=["this system's NATS", "the newest NATS"])
def test_a_stack_starts_with_300_mb_and_recovers_from_a_full_disk(machine, debian):
    with machine("3.14", debian, disk_mib=286) as user:
        user.json("up")
        with (user.folder / "ballast").open("wb") as ballast:
            written = asyncio.run(write_until_it_fails(user, ballast))
        (user.folder / "ballast").unlink()

        assert user.json("demo", "--yes")["status"] == "succeeded"
        logged = user.sql("select count(*) from events")
        eventually(lambda: (asyncio.run(events_in_nats(user)) or 0) >= logged + written)


def test_up_says_at_once_that_the_disk_is_short(machine):
    with machine("3.14", disk_mib=60) as user:
        assert "The disk is short of space" in user.refusal("up")
