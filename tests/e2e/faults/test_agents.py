"""Agents and their mail while the stack breaks. Their own ledgers say what really happened."""

import asyncio
import json
import os
import signal
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from relay import AgentRelay
from tests.support import acp_agent
from tests.support.bots import SECONDS, soon
from tests.support.faults import LEASE_SECONDS, ONE_REPLICA, TWO_REPLICAS, has_passed
from tests.support.stacks import kill
from tests.support.witnesses import HARNESSES, Witness

RESTART = {"max": 5, "backoff": 0.1}
ERASE_LINE = "\x15"
BURST = 8
"""Messages to each address, for each fault."""


@pytest.fixture
async def team(rig, tmp_path, monkeypatch):
    """Its agents end with its lease, so they live only if no fault ends that."""
    for name, value in {"RELAY_HOME": str(rig.cli.home.path), **rig.cli.variables}.items():
        monkeypatch.setenv(name, value)
    workspace = f"test-{tmp_path.stat().st_mtime_ns:x}"
    async with AgentRelay(
        broker_name=workspace, cwd=tmp_path, harnesses=HARNESSES, request_timeout=SECONDS
    ) as team:
        yield team


async def spawner_of(rig, witness):
    started = await asyncio.to_thread(
        rig.cli.sql,
        f"select data from events where starts_with(stream, 'agent/{witness.agent.id}/')"
        " and type = 'relay.agent.started' order by version desc",
    )
    return json.loads(started)["node"].split("-", 1)[1]


async def spawn_on(rig, team, spawner, name):
    """Any spawner of the pool may take a spawn."""
    for number in range(100):
        witness = await Witness.spawn(team, f"{name}-{number}")
        if await spawner_of(rig, witness) == spawner:
            return witness
        await witness.agent.release()
    raise AssertionError(f"{spawner} takes no spawn")


async def queue_mail(witness):
    return [await witness.agent.send(f"Number {number}.") for number in range(3)]


async def states_of(messages):
    return {s for m in messages for s in (await m.wait_for_delivery(SECONDS)).values()}


def ids(messages):
    return [message.id for message in messages]


class Burst:
    """To each address, one message after another. It comes in rounds."""

    def __init__(self, team, addresses):
        self._team, self.accepted = team, {address: [] for address in addresses}
        self._under_way = asyncio.Event()

    async def begin(self):
        """Returns in the middle of the round, with what awaits its end."""
        self._under_way.clear()
        sending = asyncio.gather(*map(self._send, self.accepted))
        await asyncio.wait_for(self._under_way.wait(), SECONDS)
        return sending

    async def _send(self, address):
        for number in range(BURST):
            self.accepted[address].append(await self._team.send(address, f"Number {number}."))
            if number == BURST // 3:
                self._under_way.set()


@pytest.mark.full
async def test_mail_arrives_once_and_in_order_and_releases_count_whatever_is_killed(rig, team):
    readers = [await Witness.spawn(team, name) for name in ("Ada", "Ben", "Cy")]
    burst = Burst(team, ["#general", "Ada", "Ben", "*"])
    for service in ("router", "gateway", "nats", "postgres"):
        leaver = await Witness.spawn(team, f"Leaver-{service}", channels=[])
        victims = rig.find(*rig.every(service))
        with rig.frozen("supervisor"):
            sending = await burst.begin()
            await asyncio.to_thread(kill, victims)
            releasing = asyncio.create_task(leaver.agent.release())
            if service in ("gateway", "postgres"):  # No lease can be renewed without these.
                latest_expiry = datetime.now(UTC) + timedelta(seconds=LEASE_SECONDS)
                await soon(partial(has_passed, latest_expiry))
        await asyncio.gather(sending, releasing, asyncio.to_thread(rig.heal))
        assert (leaver.agent.status, leaver.living()) == ("released", [])

    stored = await team.messages(limit=1000)
    for address, accepted in burst.accepted.items():
        assert ids(m for m in stored if m.to == address) == ids(accepted)
    for reader in readers:
        await reader.agent.wait_for_idle(SECONDS)
    stored = await team.messages(limit=1000)
    for reader in readers:
        states = {m.id: d.state for m in stored for d in m.deliveries if d.recipient == reader.name}
        assert list(states) == ids(m for m in stored if m.to in ("#general", "*", reader.name))
        assert reader.noted("got") == list(states)
        assert set(states.values()) == {"confirmed"}
        assert (len(reader.noted("began")), reader.living()) == (1, [1])


async def test_the_agents_of_a_killed_spawner_exit_or_come_back_with_their_mail(rig, team):
    mortal = await Witness.spawn(team, "Mortal")
    phoenix = await Witness.spawn(team, "Phoenix", restart=RESTART)
    held = {witness: await witness.hold() for witness in (mortal, phoenix)}
    lost, kept = await queue_mail(mortal), await queue_mail(phoenix)

    rig.kill(*rig.every("spawner"))

    await mortal.agent.wait_for_exit(SECONDS)
    assert (mortal.agent.status, mortal.living()) == ("exited", [])
    assert "Holding." in await mortal.agent.screen()
    assert await states_of(lost) == {"failed"}
    assert [letter.message.id for letter in await team.dead_letters()] == ids(lost)
    [notice] = await team.inbox(SECONDS)
    assert all(id in notice.text for id in ids(lost))
    assert mortal.noted("got") == [held[mortal]]

    assert await states_of(kept) == {"confirmed"}
    await phoenix.agent.wait_for_idle(SECONDS)
    assert phoenix.noted("got") == [held[phoenix], *ids(kept)]
    assert (phoenix.living(), phoenix.noted("overlapped")) == ([2], [])


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
async def test_a_turn_that_a_killed_spawner_cuts_off_is_counted(rig, team):
    args = ["-I", acp_agent.__file__, "{}"]
    agent = await team.spawn_agent(cli=sys.executable, args=args, runtime="headless", task="SPEND")
    busy = f"stream like 'agent/{(await agent.refresh()).id}/%' and type = 'relay.agent.busy'"
    stored = f"select count(*) from events where {busy} and position('cost_usd' in data) > 0"
    await soon(lambda: asyncio.to_thread(rig.cli.sql, stored))

    rig.kill(*rig.every("spawner"))

    await agent.wait_for_exit(SECONDS)
    view = await agent.refresh()
    assert (view.cost_usd, view.cost_incomplete) == (0.5, True)


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
async def test_mail_that_was_asked_for_while_the_router_was_away_goes_to_the_next_life(rig, team):
    witness = await Witness.spawn(team, "Phoenix", restart=RESTART)
    agent = witness.agent
    await agent.write("half a line")
    message = await agent.send("For whoever comes next.")

    def takes_put_off():
        return sum(
            log.read_text().count("router.take") for log in rig.cli.home.logs.glob("spawner*")
        )

    with rig.without("router"):
        before = takes_put_off()
        await agent.write(ERASE_LINE)
        await soon(lambda: takes_put_off() > before)
        os.kill(witness.noted("began")[0][0], signal.SIGKILL)
        await soon(lambda: witness.living() == [2])
    await asyncio.to_thread(rig.heal)
    assert await states_of([message]) == {"confirmed"}
    assert witness.noted("got") == [message.id]


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
async def test_a_thawed_spawner_keeps_the_agents_that_nobody_gave_up(rig, team):
    witness = await Witness.spawn(team, "Sleeper", restart=RESTART)
    leases = "select count(*) from leases where not starts_with(holder, 'keeper:')"

    async def has_lost_its_lease():
        return not await asyncio.to_thread(rig.cli.sql, leases)

    with rig.frozen("spawner"):
        mail = await queue_mail(witness)
        await soon(has_lost_its_lease)
    assert await states_of(mail) == {"confirmed"}
    await asyncio.to_thread(rig.wait_for_renewals)
    last = await witness.deliver()
    await witness.agent.wait_for_idle(SECONDS)
    assert witness.noted("got") == [*ids(mail), last]
    assert (len(witness.noted("began")), witness.living()) == (1, [1])


@pytest.mark.parametrize("rig", [TWO_REPLICAS], indirect=True)
async def test_another_spawner_ends_the_frozen_ones_agents_before_it_gives_them_up(rig, team):
    phoenix = await Witness.spawn(team, "Phoenix", restart=RESTART)
    frozen = await spawner_of(rig, phoenix)
    mortal = await spawn_on(rig, team, frozen, "Mortal")
    first = await phoenix.deliver()

    with rig.frozen(frozen):
        lost, kept = await queue_mail(mortal), await queue_mail(phoenix)
        await mortal.agent.wait_for_exit(SECONDS)
        assert mortal.living() == []
        assert await states_of(kept) == {"confirmed"}
        assert (phoenix.living(), phoenix.noted("overlapped")) == ([2], [])

    await spawn_on(rig, team, frozen, "Later")  # So it has thawed, and has a lease again.
    last = await phoenix.deliver()
    await phoenix.agent.wait_for_idle(SECONDS)
    assert phoenix.noted("got") == [first, *ids(kept), last]
    assert (len(phoenix.noted("began")), phoenix.living()) == (2, [2])
    assert (await states_of(lost), mortal.noted("got")) == ({"failed"}, [])


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
async def test_down_ends_every_agent_and_up_brings_back_those_that_restart(rig, team):
    mortal = await Witness.spawn(team, "Mortal")
    phoenix = await Witness.spawn(team, "Phoenix", restart=RESTART)
    held, kept = await phoenix.hold(), await queue_mail(phoenix)

    rig.cli.home.endpoint_file.unlink()  # As `relay down` does first, however long it then takes.
    await asyncio.to_thread(rig.wait_for_renewals)
    await asyncio.to_thread(rig.cli.json, "down", "--now")
    assert (mortal.living(), phoenix.living()) == ([], [])
    await asyncio.to_thread(rig.heal)

    assert await states_of(kept) == {"confirmed"}
    await asyncio.to_thread(rig.wait_for_renewals)  # The program's lease has outlived the stop too.
    last = await phoenix.deliver()
    await phoenix.agent.wait_for_idle(SECONDS)
    assert (phoenix.noted("got"), phoenix.living()) == ([held, *ids(kept), last], [2])
    ended = await mortal.agent.refresh()
    assert (ended.status, ended.reason) == ("exited", "Its spawner was stopped.")
