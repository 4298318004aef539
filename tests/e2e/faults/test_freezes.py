"""A spawner that stops for longer than its lease, and then goes on as if it had not."""

import os
import signal

import pytest

from tests.support.faults import ONE_REPLICA, TWO_REPLICAS, has_passed, scratch_rig
from tests.support.packages import install
from tests.support.stacks import eventually, wait_for_end, write_flow

FREEZES_ITS_FIRST_SPAWNER = """
import os, pathlib, signal, sys
from relay import InvocationResponse, Provider

FROZEN = pathlib.Path(__file__).with_name("frozen")
if "spawner" in " ".join(sys.orig_argv) and not FROZEN.exists():
    FROZEN.write_text(str(os.getpid()))
    os.kill(os.getpid(), signal.SIGSTOP)

class Paid(Provider):
    name = "paid"

    async def invoke(self, request, context):
        with FROZEN.with_name("calls").open("a") as calls:
            print(context.attempt, file=calls)
        return InvocationResponse(text="done", cost_usd=0.25)
"""


@pytest.mark.full
@pytest.mark.parametrize("rig", [ONE_REPLICA], indirect=True)
@pytest.mark.parametrize("ends", ["while frozen", "after the thaw"])
def test_a_lost_attempt_that_nobody_replaced_still_counts(rig, runs, ends):
    run = runs.inside_a_step()
    with rig.frozen("spawner"):
        if ends == "while frozen":
            run.release()
        run.wait_for_event("attempt.lost", "held")
    run.wait_until(lambda: rig.cli.sql("select count(*) from leases"))
    run.release()
    assert run.result()["steps"]["held"]["attempts"] == 1
    holders = {event["step"]: event["holder"] for event in run.events("attempt.started")}
    assert holders["last"] != holders["held"]
    assert run.repeated() == set()


@pytest.mark.parametrize("rig", [TWO_REPLICAS], indirect=True)
def test_another_spawner_ends_the_frozen_ones_attempt_before_it_starts_its_own(rig, runs):
    run = runs.inside_a_step(stubborn=["held"])
    frozen = run.spawner_of("held")
    with rig.frozen(frozen):
        run.wait_inside("held", attempt=2)
        assert run.spawner_of("held") != frozen
    assert run.wait_for_event("attempt.ended", "held")["status"] == "lost"
    run.release()
    history = run.result()["steps"]["held"]["history"]
    assert [attempt["status"] for attempt in history] == ["lost", "succeeded"]
    assert run.repeated() == {"held"}


def test_a_sleep_of_the_whole_machine_loses_no_attempt(rig, runs):
    run = runs.inside_a_step()
    leases = "select array_agg(holder order by holder) from leases"
    before = rig.cli.sql(leases)
    # The spawners wake last, so the orchestrators first see leases that have run out.
    spawners = rig.every("spawner")
    with rig.frozen(*spawners):
        expiry = rig.lease_expiry()
        with rig.frozen(*(name for name in rig.names if name not in spawners)):
            eventually(lambda: has_passed(expiry))
    run.wait_until(lambda: rig.cli.sql("select bool_and(expires_at > now()) from leases"))
    run.release()
    run.result()
    assert (run.repeated(), run.events("attempt.lost")) == (set(), [])
    assert rig.cli.sql(leases) == before


def test_a_thawed_spawner_ends_the_step_of_a_run_that_was_cancelled_meanwhile(rig, runs):
    run = runs.inside_a_step()
    children = run.processes()
    with rig.frozen(*rig.every("spawner")):
        assert rig.cli.json("cancel", run.id)["status"] == "cancelled"
    wait_for_end(children)
    run.result("cancelled")
    assert (run.starts("held"), run.starts("last")) == ([1], [])


@pytest.mark.full
def test_an_attempt_that_was_replaced_while_it_made_ready_calls_no_provider(tmp_path):
    site = tmp_path / "site"
    install(site, "paid", {"paid": "paid:Paid"}, FREEZES_ITS_FIRST_SPAWNER)
    flow = write_flow(tmp_path / "flow", "'ask': step.prompt(prompt='Go', provider='paid')")
    endings = "select count(*) from events where type = 'relay.attempt.ended'"
    with scratch_rig(tmp_path, replicas=2, PYTHONPATH=str(site)) as rig:
        try:
            assert rig.cli.json("run", flow)["status"] == "succeeded"
        finally:
            os.kill(int((site / "frozen").read_text()), signal.SIGCONT)
        eventually(lambda: rig.cli.sql(endings) == 2)
    assert (site / "calls").read_text().split() == ["2"]
