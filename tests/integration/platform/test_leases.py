"""Leases, and finding the work of a spawner whose lease has expired."""

from datetime import timedelta

import pytest

from relay_orchestrator.rescuer import Rescuer
from relay_platform.outages import run_every
from relay_platform.postgres.leases import LeaseStore
from relay_proto.runs.commands import LoseAttempts
from relay_proto.runs.values import RUN
from tests.integration.platform.toys import (
    A,
    B,
    C,
    Needed,
    Tallies,
    column,
    eventually,
    record,
    runtime_on,
)


@pytest.fixture
def leases(database):
    return LeaseStore(database, 6)


async def test_a_lease_ends_just_after_its_time_and_for_good(leases, database):
    await leases.take("node.1", "node")
    expires_at = await database.fetchval("SELECT expires_at FROM leases")

    assert await leases.expire(as_of=expires_at) == []
    assert await leases.expire(as_of=expires_at + timedelta(microseconds=1)) == ["node.1"]
    assert await leases.renew("node") == set()


async def test_a_node_renews_its_earlier_lives_until_it_gives_them_up(leases, database):
    for holder in ("one.old", "one.new", "two.only"):
        await leases.take(holder, holder[:3])
    await database.execute("UPDATE leases SET expires_at = now() - interval '1s'")

    assert await leases.renew("one") == {"one.old", "one.new"}
    assert await leases.expire(as_of=await leases.now()) == ["two.only"]
    await leases.give_up("one", but="one.new")
    assert await leases.renew("one") == {"one.new"}


async def test_open_streams_with_work_under_ended_leases_are_orphaned(leases, runtime):
    await leases.take("alive", "node")
    await record(runtime, A, Needed(holders=("alive", "gone", "lost")))
    await record(runtime, B, Needed(holders=("alive",)))
    await record(runtime, C, Needed(holders=("gone",), closed=True))

    assert await leases.orphaned("tally") == {A.key: {"gone", "lost"}}
    assert await leases.orphaned("run") == {}


class Runs(Tallies):
    category = RUN

    def decide(self, state, command, now):
        if not isinstance(command, LoseAttempts):
            return super().decide(state, command, now)
        if command.run_id == B.id:
            raise RuntimeError("a bug")
        return [Needed(holders=tuple(set(state.needs.holders) - command.holders))]


async def test_the_rescuer_loses_a_silent_spawners_work_though_another_run_is_broken(
    platform, database, background
):
    leases, runtime = LeaseStore(database, 0.9), runtime_on(platform, Runs())
    run, broken = A._replace(category=RUN), B._replace(category=RUN)
    for name in ("beating", "silent"):
        await leases.take(name, name)
    await record(runtime, run, Needed(holders=("beating", "silent")))
    await record(runtime, broken, Needed(holders=("gone",)))

    background(run_every(0.05, lambda: leases.renew("beating"), "beating"))
    background(Rescuer(leases, platform.bus, runtime).run())

    await eventually(lambda: runtime.read(run, lambda r: r.needs.holders == ("beating",)))
    assert await column(database, "SELECT holder FROM leases") == ["beating"]
