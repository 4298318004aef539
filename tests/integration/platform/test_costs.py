"""The sums behind `relay cost`."""

from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest

from relay_gateway.runs import queries
from relay_platform.log.subscribers import Subscription
from relay_projector.read_models import ReadModels
from relay_proto.agents.events import AgentSpawned, TurnEnded
from relay_proto.agents.values import AgentSpec, agent_stream, client_lease_holder
from relay_proto.content import Content
from relay_proto.runs.values import run_stream
from relay_proto.spend import Spend
from tests.integration.platform.runs import log_run, replay
from tests.integration.platform.toys import WORKSPACE, appending

KEEPERS = {"Detached": None, "Kept": client_lease_holder("program"), "OfTheStep": "node.1"}


@pytest.fixture(autouse=True)
async def spent(platform, database):
    """A run that cost $0.25, and agents that cost $1 each."""
    await log_run(platform, "first")
    spend = (Spend(model="small", cost_usd=1),)
    turn = TurnEnded(status="completed", spend=spend, started_at=datetime.now(UTC))
    for name, keeper in KEEPERS.items():
        spawned = AgentSpawned(
            name=name,
            spec=AgentSpec(cli="claude"),
            task=Content(text='\0"keeper":"node.1"'),
            spawned_by="user",
            keeper=keeper,
            nonce="",
        )
        await platform.log.append(appending(agent_stream(WORKSPACE, name.lower()), spawned, turn))
    await Subscription(database, ReadModels()).catch_up()


async def test_an_agents_turns_count_unless_its_step_has_counted_them(database):
    async def costs(by, workspace=WORKSPACE, stream=None, since=None):
        report = await queries.cost_report(database, by, workspace, stream, since)
        assert report.total.cost_usd == sum(group.cost_usd for group in report.groups.values())
        return {name: group.cost_usd for name, group in report.groups.items()}

    assert await costs("flow") == {"@Detached": 1, "@Kept": 1, "review": 0.25}
    assert await costs("model") == {"small": 2.25}
    assert await costs("step", None, run_stream(WORKSPACE, "first").key) == {"review/lint": 0.25}
    assert await costs("run", "elsewhere") == {}
    assert await costs("run", since=datetime.now(UTC) + timedelta(hours=1)) == {}


async def test_the_migration_tells_earlier_agents_apart_as_a_replay_does(database):
    migration = import_module("relay_platform.migrations.versions.0008_agents_of_steps")

    await database.execute("ALTER TABLE agents DROP in_step;" + migration.TABLES)

    assert (await replay(database, check=True)).differences == ()
