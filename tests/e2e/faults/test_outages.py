"""Servers and services that stay away for a while."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.support.faults import ONE_REPLICA, has_passed, is_calling
from tests.support.stacks import eventually, wait_for_end


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "server"), [("without", "postgres"), ("without", "nats"), ("frozen", "postgres")]
)
def test_an_outage_longer_than_a_lease_loses_and_repeats_nothing(rig, runs, fault, server):
    inside, between = runs.inside_and_between()
    leases = "select array_agg(holder order by holder) from leases"
    before = rig.cli.sql(leases)
    with ExitStack() as outage:
        with rig.frozen(*rig.every("spawner")):
            expiry = rig.lease_expiry()
            outage.enter_context(getattr(rig, fault)(server))
        inside.release("held0")
        eventually(lambda: has_passed(expiry))
    rig.heal()
    between.result()
    eventually(lambda: rig.cli.sql("select bool_and(expires_at > now()) from leases"))
    inside.release()
    inside.result()
    assert rig.cli.sql(leases) == before
    for run in (inside, between):
        assert (run.repeated(), run.events("attempt.lost")) == (set(), [])


@pytest.mark.parametrize(
    "lost",
    [
        pytest.param("jetstream", id="all"),
        # As a kill can leave it: a stream that has forgotten its numbers.
        pytest.param("jetstream/$G/streams/RELAY_EVENTS/msgs", id="messages"),
    ],
)
def test_queued_work_outlives_the_storage_of_nats(rig, runs, lost):
    inside, between = runs.inside_and_between()
    with rig.without("nats"):
        shutil.rmtree(rig.layout.nats_store / lost)
    inside.release()
    for run in (inside, between):
        assert {step["attempts"] for step in run.result()["steps"].values()} == {1}
    behind = "select (select max(position) from events) - min(position) from subscribers"
    eventually(lambda: rig.cli.sql(behind) == 0)


@pytest.mark.parametrize("absent", ["orchestrator", "postgres"])
def test_a_result_that_only_a_killed_spawner_had_is_reported_from_its_spool(rig, runs, absent):
    run = runs.inside_a_step()
    with rig.without(*rig.every(absent)):
        run.release()
        run.wait_until(lambda: "held" in rig.spooled(run))
        rig.kill(*rig.every("spawner"))
    assert run.result()["steps"]["held"]["attempts"] == 1
    assert run.repeated() == set()


@pytest.mark.full
def test_runs_go_on_after_down_and_up_and_their_followers_wait(rig, runs):
    inside, between = runs.inside_and_between()
    rig.cli.json("down", "--now")
    assert inside.processes() == []
    assert rig.cli.json("status", exits=69)["processes"] == {}
    inside.release()
    rig.cli.json("up", "--replicas", rig.replicas)
    inside.result()
    between.result()
    assert (inside.repeated(), between.repeated()) == (set(inside.held), set())


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
def test_a_gateway_that_stops_tells_a_waiting_caller_to_try_again(rig, runs):
    run = runs.inside_a_step()
    endpoint = rig.cli.home.endpoint()
    with closing(HTTPConnection(urlsplit(endpoint.url).netloc, timeout=60)) as waiting:
        headers = {"Authorization": f"Bearer {endpoint.token}"}
        waiting.request("GET", f"/v1/runs/{run.id}?wait=50", headers=headers)
        with rig.cli.http() as http:
            http.get("/v1/status")  # Answered after the first request has been read.
        [gateway] = rig.find("gateway")
        gateway.terminate()
        answer = waiting.getresponse()
        assert (answer.status, json.load(answer)["code"]) == (503, "UNAVAILABLE")
    run.release()
    run.result()


@pytest.mark.full
@pytest.mark.parametrize("absent", ["postgres", "nats", "orchestrator"])
def test_a_cancel_during_an_outage_takes_effect_after_it(rig, runs, absent):
    run = runs.inside_a_step()
    with ThreadPoolExecutor() as pool, rig.without(*rig.every(absent)):
        cancel = pool.submit(rig.cli.json, "cancel", run.id)
        eventually(lambda: is_calling("cancel", run.id))
        assert run.processes()
    assert cancel.result()["status"] == "cancelled"
    assert run.result("cancelled")["steps"]["held"]["status"] == "cancelled"
    assert (run.starts("held"), run.starts("last")) == ([1], [])


@pytest.mark.full
def test_a_cancel_needs_no_word_from_a_spawner_that_stays_dead(rig, runs):
    run = runs.inside_a_step()
    children = run.processes()
    with rig.without(*rig.every("spawner")):
        wait_for_end(children)
        assert rig.cli.json("cancel", run.id)["status"] == "cancelled"
    rig.heal()
    run.result("cancelled")
    assert (run.starts("held"), run.starts("last")) == ([1], [])
