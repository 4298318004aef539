"""SIGTERM, as a rolling restart sends it."""

import asyncio
import signal
from pathlib import Path

import httpx2
import nats
import pytest

from relay import AgentRelay, create_orchestrator, step
from relay_cli.stack.plan import SERVERS, SUPERVISOR
from relay_cli.stack.processes import is_alive
from relay_cli.stack.state import Stack
from relay_proto import subjects
from tests.support.bots import HARNESSES, SECONDS, acting_as, soon
from tests.support.faults import ONE_REPLICA, TWO_REPLICAS
from tests.support.load import under_load
from tests.support.stacks import eventually, flow_of, frozen, wait_for_end

TOILER = r"""
while printf 'ready> '; read -r line; do
    echo "$line" >> heard
    echo 'Working.'; until [ -e enough ]; do sleep 0.05; done; echo 'Done.'
done
"""


@pytest.fixture
def sdk(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_HOME", str(rig.cli.home.path))
    monkeypatch.setenv("RELAY_WORKSPACE", "default")
    monkeypatch.chdir(tmp_path)


def begin_draining(rig, name):
    """Gives its process, once that is unready and still alive."""
    [process], url = rig.find(name), Stack.of(rig.cli.home).service_url(name)
    process.terminate()
    with httpx2.Client(base_url=url, trust_env=False) as http:
        eventually(lambda: http.get("/readyz").status_code == 503)
        assert http.get("/healthz").is_success
    return process


def restart(rig, names):
    old = rig.find(*names)
    for process in old:
        process.terminate()
    wait_for_end(old)
    rig.heal()


def times_drained(rig, names):
    return [rig.layout.log_file(name).read_text().count('"drained"') for name in names]


@pytest.mark.parametrize("rig", [TWO_REPLICAS], indirect=True)
async def test_a_rolling_restart_under_load_fails_no_run_and_repeats_no_step(rig, sdk, tmp_path):
    services = [name for name in rig.names if name not in (SUPERVISOR, *SERVERS)]
    before = times_drained(rig, services)

    async with under_load(tmp_path) as load:
        await asyncio.to_thread(restart, rig, [n for n in services if not n.endswith("-2")])
        await load.flows()
        await asyncio.to_thread(restart, rig, [n for n in services if n.endswith("-2")])

    assert times_drained(rig, services) == [count + 1 for count in before]


@pytest.mark.parametrize("rig", [TWO_REPLICAS], indirect=True)
def test_a_spawner_finishes_its_step_and_leaves_all_new_work_to_the_other(rig, runs):
    run = runs.inside_a_step()
    name = run.spawner_of("held")
    spawner = begin_draining(rig, name)

    with frozen(rig.find(SUPERVISOR)):
        other = runs.start({"one": (), "two": (), "three": (), "last": ("one", "two", "three")})
        other.result()
        assert name not in map(other.spawner_of, other.graph)
        assert is_alive(spawner)
        run.release()
        run.result()
        wait_for_end([spawner])

    assert (run.repeated(), run.spawner_of("last") == name) == (set(), False)


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda s: s.name)
def test_another_signal_ends_a_drain(rig, runs, number):
    run = runs.inside_a_step()
    spawner = begin_draining(rig, "spawner")

    spawner.send_signal(number)

    eventually(lambda: not is_alive(spawner), seconds=15)
    run.release()
    run.result()
    assert run.starts("held") == [1, 2]


@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
async def test_an_agent_finishes_its_turn_and_its_mail_waits_for_its_next_life(rig, sdk):
    harnesses = {"toiler": {"command": ["sh", "-c", TOILER], "ready": "^ready> $"}}
    async with AgentRelay(harnesses=harnesses, request_timeout=SECONDS) as team:
        agent = await team.spawn_agent(cli="toiler", restart={"max": 1, "backoff": 0.1})
        await (await agent.send("First.")).wait_for_delivery(SECONDS)
        await asyncio.to_thread(begin_draining, rig, "spawner")
        second = await agent.send("Second.")

        await asyncio.to_thread(Path("enough").touch)

        assert await second.wait_for_delivery(SECONDS) == {agent.name: "confirmed"}
        story = await asyncio.to_thread(
            rig.cli.sql,
            "select array_agg(type order by version) from events"
            f" where starts_with(stream, 'agent/{agent.id}/') and type ~ 'started|busy|idle'",
        )
    steps = [kind.removeprefix("relay.agent.") for kind in story]
    assert steps[:5] == ["started", "busy", "idle", "started", "busy"]


@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
async def test_a_steps_agent_gets_its_mail_and_hands_in_its_result_in_a_drain(rig, sdk):
    program, *args = HARNESSES["bot"]["command"]
    flow = flow_of(ask=step.agent(cli=program, args=args, name="Last", output={"handoff": "said"}))
    running = asyncio.create_task(create_orchestrator().run(flow))
    await soon(Path("Last.pid").exists)
    await asyncio.to_thread(begin_draining, rig, "spawner")

    async with AgentRelay() as team, acting_as("Last") as itself:
        message = await (await team.agent("Last")).send("Be brief.")
        assert await message.wait_for_delivery(SECONDS) == {"Last": "confirmed"}
        await itself.submit_result("Brief.")

    run = await running
    assert (run.handoffs, run.steps["ask"].attempts) == ({"said": "Brief."}, 1)


async def nobody_takes_events(rig):
    async with await nats.connect(Stack.of(rig.cli.home).nats_url) as client:
        try:
            await client.request(subjects.inbound("default"), b"", timeout=SECONDS)
        except nats.errors.NoRespondersError:
            return True
    return False


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
def test_a_gateway_finishes_an_upload_and_turns_all_else_away(rig):
    event = b'{"specversion": "1.0", "id": "slow", "source": "test", "type": "upload"}'
    headers = {"Content-Type": "application/cloudevents+json", "Content-Length": str(len(event))}

    with rig.cli.http() as http, http.stream("GET", "/v1/events") as stream:

        def slowly():
            yield event[:10]
            # Answered after this request has been read.
            http.put("/v1/keepers/turned-away").raise_for_status()
            begin_draining(rig, "gateway")
            assert b"event: end" not in stream.read()
            assert http.put("/v1/keepers/turned-away").json()["code"] == "UNAVAILABLE"
            eventually(lambda: asyncio.run(nobody_takes_events(rig)))
            # A gateway that still ended leases would have ended this one a second after its expiry.
            lapsed = "select now() - expires_at > '1 s' from leases where holder ~ 'turned-away'"
            eventually(lambda: rig.cli.sql(lapsed))
            assert rig.cli.sql("delete from leases where holder ~ 'turned-away' returning true")
            yield event[10:]

        [gateway] = rig.find("gateway")
        assert http.post("/v1/events", content=slowly(), headers=headers).status_code == 202
        wait_for_end([gateway])
