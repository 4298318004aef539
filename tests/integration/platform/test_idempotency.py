"""A command that is sent twice happens once."""

import asyncio

import pytest

from relay_proto.errors import IdempotencyConflict, InvalidRequest
from tests.integration.platform.toys import A, Add, B, add, column, origin, runtime_on, total


async def test_a_repeat_gets_the_first_answer_on_any_replica(runtime, other):
    first = await runtime.execute(origin("once"), Add(), A)
    await add(runtime, A, 10)

    assert await runtime.execute(origin("once"), Add(), A) == first
    assert await runtime_on(other).execute(origin("once"), Add(), A) == first
    assert await total(runtime, A) == 11


async def test_a_command_that_made_no_events_is_remembered_too(runtime):
    await add(runtime, A, 5)
    assert await add(runtime, A, times=0, id="look") == 5
    await add(runtime, A, 5)

    assert await add(runtime, A, times=0, id="look") == 5


async def test_a_repeat_that_would_now_be_refused_gets_the_first_answer(runtime):
    await add(runtime, A, 5)

    assert [await add(runtime, A, -5, id="take") for _ in range(2)] == [0, 0]


async def test_commands_sent_to_two_replicas_at_once_happen_once(runtime, other):
    twin = runtime_on(other)
    for n in range(1, 21):
        answers = await asyncio.gather(*(add(r, A, id=f"id-{n}") for r in (runtime, twin)))
        assert answers == [n, n]

    assert await other.log.head() == 20


async def test_an_id_cannot_be_used_for_another_request(runtime):
    await add(runtime, A, 1, id="mine")

    for stream, amount in [(A, 2), (A, -100), (B, 1)]:
        with pytest.raises(IdempotencyConflict, match="'mine' was used for another request"):
            await add(runtime, stream, amount, id="mine")
    assert (await total(runtime, A), await total(runtime, B)) == (1, None)


async def test_a_senders_digest_stands_for_the_request(runtime):
    first = await runtime.execute(origin("id", digest="same"), Add(amount=1), A)

    assert await runtime.execute(origin("id", digest="same"), Add(amount=2), B) == first


async def test_an_id_belongs_to_its_actor_and_workspace(runtime, platform):
    await runtime.execute(origin("id"), Add(), A)
    await runtime.execute(origin("id", actor="agent"), Add(), A)
    await runtime.execute(origin("id", workspace="lab"), Add(), A._replace(workspace="lab"))

    assert await platform.log.head() == 3


async def test_a_refusal_is_decided_afresh(runtime):
    with pytest.raises(InvalidRequest):
        await add(runtime, A, -1, id="take")
    await add(runtime, A, 3)

    assert await add(runtime, A, -1, id="take") == 2


async def test_answers_are_kept_for_seven_days(runtime, platform, database):
    for age in ("6 days 23:59", "7 days 00:01"):
        await add(runtime, A, id=age)
    await database.execute("UPDATE commands SET time = now() - id::interval")

    await platform.log.forget_old_answers()

    assert await column(database, "SELECT id FROM commands") == ["6 days 23:59"]
