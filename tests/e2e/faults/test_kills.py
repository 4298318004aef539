"""`kill -9`, while one run is inside its steps and another is between two."""

import pytest

from tests.support.faults import TWO_REPLICAS, chain
from tests.support.stacks import wait_for_end


@pytest.mark.full
@pytest.mark.parametrize(
    "victim", ["gateway", "orchestrator", "projector", "postgres", "nats", "supervisor"]
)
def test_a_kill_of_anything_but_a_spawner_repeats_no_step(rig, runs, victim):
    inside, between = runs.inside_and_between()
    rig.kill(victim)
    inside.release("held0")  # One step ends during the fault, and the others after it.
    rig.heal()
    inside.release()
    for run in (inside, between):
        assert {step["attempts"] for step in run.result()["steps"].values()} == {1}


def test_a_killed_spawner_takes_its_children_along_and_only_its_steps_run_again(rig, runs):
    inside, between = runs.inside_and_between()
    cut_off = {step for step in inside.held if inside.spawner_of(step) == "spawner"}
    children = inside.processes(*cut_off)
    assert len(children) == 3 * len(cut_off) > 0
    with rig.without("spawner"):
        wait_for_end(children)
    inside.release()
    inside.result()
    between.result()
    assert (inside.repeated(), between.repeated()) == (cut_off, set())


@pytest.mark.full
def test_after_everything_is_killed_the_followers_bring_the_stack_back(rig, runs):
    inside, between = runs.inside_and_between()
    children = inside.processes()
    rig.kill(*rig.names)
    wait_for_end(children)
    inside.release()
    inside.result()
    between.result()
    assert (inside.repeated(), between.repeated()) == (set(inside.held), set())


@pytest.mark.full
def test_a_follower_notices_a_crash_that_spares_its_gateway(rig, runs):
    run = runs.inside_a_step()
    run.wait_until(lambda: "held" in (run.folder / "stderr").read_text())  # Its stream is open.
    rig.kill("supervisor", *rig.every("orchestrator"))
    run.release()
    run.result()
    assert run.repeated() == set()


@pytest.mark.full
def test_a_follower_outlasts_a_second_crash_while_it_restarts_the_stack(rig, runs):
    run = runs.inside_a_step()
    rig.kill("supervisor", "gateway")
    with rig.frozen("projector"):  # Its `relay up` cannot finish.
        run.wait_until(rig.cli.home.supervised)
        rig.kill("supervisor")
        run.wait_until(rig.cli.home.supervised)
    run.release()
    run.result()
    assert run.repeated() == set()


@pytest.mark.full
def test_kills_in_a_chain_of_quick_steps_repeat_none_that_had_finished(rig, runs):
    """Nothing stands still here, so a kill may fall in a claim, a launch or a report."""
    victims = ["orchestrator", "nats", "spawner", "postgres"]
    steps = [f"step{number}" for number in range(4 * len(victims))]
    run = runs.start(chain(*steps), gated=steps[::4])
    for victim, step in zip(victims, steps[::4], strict=True):
        run.wait_until(lambda step=step: run.starts(step))
        doomed = rig.find(*rig.every(victim))
        run.release(step)
        run.wait_until(lambda step=step: run.starts(steps[steps.index(step) + 1]))
        for process in doomed:
            process.kill()
    run.result()
    assert len(run.repeated()) <= 1


@pytest.mark.parametrize("rig", [TWO_REPLICAS], indirect=True)
def test_the_other_replicas_finish_a_run_while_the_killed_ones_stay_down(rig, runs):
    run = runs.inside_a_step()
    with rig.without("orchestrator", "projector", run.spawner_of("held")):
        run.wait_inside("held", attempt=2)
        run.release()
        run.result()
        rig.check_read_models()
    assert run.repeated() == {"held"}
