"""`kill -9` of the whole stack: in the middle of a map, inside a loop, and while paused."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest

from relay import step
from tests.support.faults import SLOTS
from tests.support.stacks import eventually, flow_of, result_of, sh, start_run

NOTE = 'echo "$RELAY_STEP_ID" >> ran'
STAND_STILL = 'while [ -e "hold.$RELAY_STEP_ID" ]; do sleep 0.05; done'
WORD = [{"id": "word", "label": "Say a word"}]


@pytest.fixture(autouse=True)
def _on_the_rig(rig, tmp_path, monkeypatch, _private_home):
    monkeypatch.setenv("RELAY_HOME", str(rig.cli.home.path))
    monkeypatch.setenv("RELAY_WORKSPACE", "default")
    monkeypatch.chdir(tmp_path)
    Path("ran").touch()
    yield
    every_slot_is_free(rig)


def every_slot_is_free(rig):
    """Each of these steps ends only once all of them run."""
    for earlier in Path().glob("met.*"):
        earlier.unlink()
    slots = SLOTS * rig.replicas
    meet = f"touch met.$RELAY_RUN_ID; until [ $(ls met.* | wc -l) = {slots} ]; do sleep 0.05; done"
    run_ids = [start_run(flow_of(meet=sh(meet, timeout=60))) for _ in range(slots)]
    assert {result_of(run_id).status for run_id in run_ids} == {"succeeded"}


def ran():
    return Counter(Path("ran").read_text().split())


def crash_inside(rig, flow, run_input, held):
    """The run's result, and the steps that ran meanwhile."""
    before = ran()
    for name in held:
        Path(f"hold.{name}").touch()
    run_id = start_run(flow, run_input)
    eventually(lambda: ran().keys() >= set(held))
    rig.kill(*rig.names)
    rig.heal()
    eventually(lambda: all(ran()[name] == 2 for name in held))
    for name in held:
        Path(f"hold.{name}").unlink()
    return result_of(run_id), ran() - before


def a_crash_in_the_middle_of_a_map_repeats_only_the_steps_under_way(rig):
    echo = f'{NOTE}; {STAND_STILL}; echo "$ITEM"'
    body = {
        "first": sh(NOTE),
        "second": sh(
            echo, env={"ITEM": {"from": "item"}}, depends_on=["first"], output={"handoff": "n"}
        ),
    }
    each = step.map(over="input", body=body, concurrency=2, output={"handoff": "all"})
    held = ["each[2].second", "each[4].second"]

    run, steps = crash_inside(rig, flow_of(each=each), list(range(7)), held)

    assert run.handoffs == {"all": list(range(7))}
    assert steps == Counter([*(f"each[{n}].{name}" for n in range(7) for name in body), *held])


def a_crash_inside_a_loop_goes_on_in_the_same_iteration(rig):
    before = {"N": {"from": "handoff.n", "required": False}}
    body = {
        "count": sh(f"{NOTE}; echo $((${{N:-0}} + 1))", env=before, output={"handoff": "n"}),
        "check": sh(f"{NOTE}; {STAND_STILL}", depends_on=["count"]),
    }
    again = step.loop(body=body, until={"from": "handoff.n", "equals": 3}, max_iterations=3)
    held = ["again[1].check"]

    run, steps = crash_inside(rig, flow_of(again=again), None, held)

    assert run.handoffs == {"n": 3}
    assert steps == Counter([*(f"again[{n}].{name}" for n in range(3) for name in body), *held])


@pytest.mark.full
def test_crashes_in_a_map_and_a_loop_cost_a_paused_run_no_answer_and_use_none_twice(rig):
    """A restart of everything is dear, so each serves both a busy run and the paused one."""
    body = {
        "before": sh(NOTE),
        "gate": step.ask(questions=WORD, depends_on=["before"], output={"handoff": "said"}),
    }
    stop = {"from": "handoff.said.word", "equals": "stop"}
    flow = flow_of(
        talk=step.loop(body=body, until=stop, max_iterations=3),
        after=sh('echo "$MINE" > kept', depends_on=["talk"]),
    )
    run_id = result_of(start_run(flow, env={"MINE": "from the start"})).run_id
    request = {
        "json": {"answers": {"word": "more"}},
        "headers": {"Idempotency-Key": str(time.time())},
    }

    def answer():
        with rig.cli.http() as http:
            http.post(f"/v1/runs/{run_id}/answers", **request).raise_for_status()

    a_crash_in_the_middle_of_a_map_repeats_only_the_steps_under_way(rig)
    every_slot_is_free(rig)
    answer()
    assert [ask.step for ask in result_of(run_id).asks] == ["talk[1].gate"]
    a_crash_inside_a_loop_goes_on_in_the_same_iteration(rig)
    answer()  # As a caller would who never saw the reply.
    assert [ask.step for ask in result_of(run_id).asks] == ["talk[1].gate"]

    run = rig.cli.json("answer", run_id, "--answers", json.dumps({"word": "stop"}))
    talked = sorted(name for name in ran().elements() if not name.startswith(("each", "again")))
    assert (run["status"], talked) == ("succeeded", ["talk[0].before", "talk[1].before"])
    assert Path("kept").read_text() == "from the start\n"
