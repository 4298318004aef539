"""Bad schemas and templates, in each service that checks them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay import InvalidInput, create_orchestrator, define_flow, step
from tests.support.stacks import (
    descendants_with,
    eventually,
    flow_of,
    frozen,
    handles,
    result_of,
    run_to_end,
    sh,
    start_run,
)

BACKTRACKS = {"type": "string", "pattern": r"^(\w+\s?)*$"}
ENDLESS = "a" * 60 + "!"


def held_mid_check(relay, service):
    """Suspend the service's worker once it is busy, so that its check lasts as long as needed."""
    [process] = handles(relay.json("status"), service)

    def busy():
        found = descendants_with("relay_host.processes.workers", process)
        return [worker for worker in found if worker.status() == "running"]

    return lambda: frozen(eventually(busy))


def another_run_goes_through():
    word = sh("echo word", output={"handoff": "word", "schema": BACKTRACKS})
    pause = step.wait(seconds=0.01, depends_on=["word"])
    assert run_to_end(flow_of(word=word, pause=pause)).handoffs == {"word": "word"}


def test_stdout_on_which_a_pattern_backtracks_is_refused_and_other_runs_go_on(relay):
    hold = held_mid_check(relay, "spawner")
    slow = start_run(
        flow_of(a=sh(f"echo '{ENDLESS}'", output={"handoff": "a", "schema": BACKTRACKS}))
    )
    with hold():
        another_run_goes_through()

    result = result_of(slow)
    assert (result.error.code, result.steps["a"].attempts) == ("HANDOFF_SCHEMA", 1)
    assert "Checking it took over 1 s" in result.error.message


def test_a_slow_check_of_an_input_holds_up_no_other_run(relay):
    hold = held_mid_check(relay, "orchestrator")
    flow = define_flow(name="slow", version="1", input=BACKTRACKS, steps={"a": sh("true")})
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(start_run, flow, ENDLESS)
        with hold():
            another_run_goes_through()
            assert not starting.done()
        with pytest.raises(InvalidInput, match="may backtrack"):
            starting.result()


def test_a_slow_check_of_a_maps_output_holds_up_no_run_not_even_its_own_reads(relay):
    hold = held_mid_check(relay, "orchestrator")
    each = step.map(
        over="input",
        body={"say": sh(f"echo '\"{ENDLESS}\"'", output={"handoff": "word"})},
        output={"handoff": "words", "schema": {"items": BACKTRACKS}},
    )
    slow = start_run(flow_of(each=each), [1])
    with hold():
        another_run_goes_through()
        assert relay.json("show", slow)["steps"]["each[0].say"]["status"] == "succeeded"

    assert "may backtrack" in result_of(slow).error.message


def test_a_slow_check_of_an_event_holds_up_no_other_wait(relay):
    def waiting_for(event, schema):
        output = {"handoff": "heard", "schema": {"properties": {"data": schema}}}
        return start_run(flow_of(hear=step.wait(event=event, output=output)))

    hold = held_mid_check(relay, "orchestrator")
    slow, other = waiting_for("slow.said", BACKTRACKS), waiting_for("other.said", BACKTRACKS)
    asyncio.run(create_orchestrator().emit("slow.said", ENDLESS))
    with hold():
        asyncio.run(create_orchestrator().emit("other.said", "a word"))
        eventually(lambda: result_of(other).status == "succeeded")

    assert "may backtrack" in eventually(lambda: result_of(slow).error).message


def test_a_constant_in_a_template_is_refused_over_http(relay):
    say = {"kind": "prompt", "prompt": "{{0}}", "provider": "scripted"}
    with relay.http() as http:
        run = http.post(
            "/v1/runs", json={"flow": {"name": "a", "version": "1", "steps": {"a": say}}}
        )
    assert (run.status_code, run.json()["errors"][0]["path"]) == (422, "steps.a.prompt")
