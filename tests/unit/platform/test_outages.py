"""The loops that ride out an outage."""

import asyncio

import asyncpg
import pytest

from relay_platform import outages
from relay_platform.outages import retry_on_outage
from relay_platform.tasks import wait_for_signal
from relay_proto.errors import NotFound, Unavailable


def failing(*errors):
    left = list(errors)

    async def call():
        if left:
            raise left.pop(0)
        return "done"

    return call


async def test_a_call_is_repeated_until_the_outage_ends(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0)
    call = failing(Unavailable(""), TimeoutError(), OSError(), asyncpg.CannotConnectNowError())

    assert await retry_on_outage(call, "testing") == "done"


@pytest.mark.parametrize("error", [NotFound(""), asyncpg.DataError(), KeyError()], ids=repr)
async def test_a_refusal_or_a_bug_is_not_repeated(error):
    with pytest.raises(type(error)):
        await retry_on_outage(failing(error), "testing")


async def test_a_hint_is_heard_once():
    hint = asyncio.Event()
    hint.set()

    assert [await wait_for_signal(hint, 0), await wait_for_signal(hint, 0)] == [True, False]
