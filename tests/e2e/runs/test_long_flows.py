"""Loops, maps, questions and forks: the same on the services and in the caller's process."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from relay import (
    FailureCode,
    InvalidAnswer,
    InvalidInput,
    InvalidRequest,
    NotAsking,
    NotFound,
    create_orchestrator,
    define_flow,
    step,
)
from tests.support.stacks import flow_of, sh, until

APPROVE = [{"id": "approve", "label": "Go on?", "kind": "confirm"}]
ITEM = {"ITEM": {"from": "item"}}


@pytest.fixture(params=["on the services", "in the process"])
def orchestrator(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "in the process":
        return create_orchestrator(run_dir="runs")
    request.getfixturevalue("relay")
    return create_orchestrator()


def noted(name, script="echo 1", **fields):
    """A step that notes its id in `ran`, and whose handoff is `name`."""
    return sh(f'echo "$RELAY_STEP_ID" >> ran; {script}', output={"handoff": name}, **fields)


def ran():
    """Since it was last asked."""
    lines = Path("ran").read_text().split()
    Path("ran").write_text("")
    return sorted(lines)


def counting_loop(to, **fields):
    count = noted("n", "echo $((${N:-0} + 1))", env={"N": {"from": "handoff.n", "required": False}})
    until_there = {"from": "handoff.n", "equals": to}
    return step.loop(body={"count": count}, until=until_there, **{"max_iterations": 5, **fields})


async def test_a_map_gathers_its_results_in_order_and_names_its_artifacts(orchestrator):
    double = sh(
        f'[ "$ITEM" != 1 ] || {{ {until("last")}; }}; [ "$ITEM" != 3 ] || touch last; '
        "echo $((ITEM * 2))",
        env=ITEM,
        output={"handoff": "double", "artifact": "n.txt"},
    )
    each = step.map(over="input.numbers", body={"double": double}, output={"handoff": "all"})

    run = await orchestrator.run(flow_of(each=each), {"numbers": [1, 2, 3]})

    assert run.handoffs == {"all": [2, 4, 6]}
    assert Path(run.artifacts["each/2/n.txt"]).read_text() == "6\n"
    assert list(run.steps) == ["each", "each[0].double", "each[1].double", "each[2].double"]


async def test_a_map_reads_a_large_list_and_each_item_sees_only_its_own_handoffs(orchestrator):
    Path("list.json").write_text(json.dumps([{"id": n, "pad": "x" * 9000} for n in range(3)]))
    body = {
        "own": sh('echo "$ID"', env={"ID": {"from": "item.id"}}, output={"handoff": "own"}),
        "seen": sh(
            'cd "$RELAY_HANDOFFS_DIR"; test -e list.json && cat own.json',
            depends_on=["own"],
            output={"handoff": "seen"},
        ),
    }
    flow = flow_of(
        list=sh("cat list.json", output={"handoff": "list"}),
        each=step.map(
            over="handoff.list", body=body, depends_on=["list"], output={"handoff": "all"}
        ),
    )
    assert (await orchestrator.run(flow)).handoffs["all"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("given", "said"), [("text", 'input.things is "text"'), ([0] * 10_001, "has 10,001 items")]
)
async def test_a_map_over_no_list_or_too_long_a_one_says_why_it_fails(orchestrator, given, said):
    flow = flow_of(each=step.map(over="input.things", body={"a": sh("true")}))
    run = await orchestrator.run(flow, {"things": given})

    assert (run.status, run.error.step) == ("failed", "each")
    assert said in run.error.message


async def test_a_resume_does_only_the_items_that_had_not_finished(orchestrator):
    work = noted("n", 'test "$ITEM" != 1 -o -e mended && echo "$ITEM"', env=ITEM)
    each = step.map(over="input", body={"work": work}, concurrency=1, output={"handoff": "all"})
    failed = await orchestrator.run(flow_of(each=each), [0, 1, 2])
    assert (failed.error.step, ran()) == ("each[1].work", ["each[0].work", "each[1].work"])

    Path("mended").touch()
    assert (await orchestrator.resume(failed.run_id)).handoffs == {"all": [0, 1, 2]}
    assert ran() == ["each[1].work", "each[2].work"]


async def test_a_loop_that_runs_out_fails_and_a_resume_gives_it_more(orchestrator):
    failed = await orchestrator.run(flow_of(again=counting_loop(to=3, max_iterations=2)))
    assert (failed.error.code, len(ran())) == (FailureCode.LOOP_EXHAUSTED, 2)

    assert (await orchestrator.resume(failed.run_id)).handoffs == {"n": 3}
    assert ran() == ["again[2].count"]


async def test_no_step_sees_an_older_value_once_a_loops_last_iteration_has_failed(orchestrator):
    edit = noted("draft", "[ ! -e edited ] && touch edited && echo 2", on_fail="continue")
    never = {"from": "handoff.draft", "equals": 0}
    fields = {"until": never, "max_iterations": 2, "on_fail": "continue", "depends_on": ["read"]}
    flow = flow_of(
        write=noted("draft"),
        read=noted("first", 'cat "$RELAY_HANDOFFS_DIR/draft.json"', depends_on=["write"]),
        fix=step.loop(body={"edit": edit}, **fields),
        look=noted("files", 'ls "$RELAY_HANDOFFS_DIR" | wc -l', depends_on=["fix"]),
        ship=sh("true", env={"DRAFT": {"from": "handoff.draft"}}, depends_on=["fix"]),
    )

    result = await orchestrator.run(flow)

    assert (result.status, result.handoffs) == ("succeeded", {"first": 1, "files": 1})
    assert (result.failed_steps, result.skipped_steps) == (("fix", "fix[1].edit"), ("ship",))


async def test_a_wrong_answer_leaves_the_question_open_and_a_right_one_is_used_once(orchestrator):
    gate = step.ask(questions=APPROVE, message="Ship {{input.what}}?", output={"handoff": "said"})
    paused = await orchestrator.run(flow_of(gate=gate), {"what": "it"})
    assert (paused.status, paused.asks[0].message) == ("paused", "Ship it?")

    with pytest.raises(InvalidAnswer, match=r"answers\.approve: Give true or false"):
        await orchestrator.answer(paused.run_id, {"approve": "maybe"})
    assert (await orchestrator.get(paused.run_id)).version == paused.version
    rivals = [orchestrator.answer(paused.run_id, {"approve": said}) for said in (True, False)]
    results = await asyncio.gather(*rivals, return_exceptions=True)

    [winner] = [n for n, result in enumerate(results) if not isinstance(result, NotAsking)]
    assert results[winner].handoffs == {"said": {"approve": winner == 0}}


async def test_each_item_of_a_map_may_ask_its_own_question(orchestrator):
    body = {"gate": step.ask(questions=APPROVE, output={"handoff": "said"})}
    flow = flow_of(waves=step.map(over="input", body=body, output={"handoff": "all"}))
    run_id = (await orchestrator.run(flow, ["a", "b"])).run_id

    with pytest.raises(NotAsking, match=r"waves\[0\]\.gate, waves\[1\]\.gate"):
        await orchestrator.answer(run_id, {"approve": True})
    half = await orchestrator.answer(run_id, {"approve": False}, step="waves[1].gate")
    assert (half.status, [ask.step for ask in half.asks]) == ("paused", ["waves[0].gate"])
    whole = await orchestrator.answer(run_id, {"approve": True})
    assert whole.handoffs == {"all": [{"approve": True}, {"approve": False}]}


async def test_a_question_that_nobody_answers_times_out(orchestrator):
    handle = await orchestrator.start(flow_of(gate=step.ask(questions=APPROVE, timeout=0.3)))

    assert [event.type async for event in handle.events()][-1] == "relay.run.ended"
    assert (await handle.get()).error.code is FailureCode.TIMEOUT


async def test_a_paused_run_can_be_cancelled_and_asks_again_when_resumed(orchestrator):
    paused = await orchestrator.run(flow_of(gate=step.ask(questions=APPROVE)))

    cancelled = await orchestrator.cancel(paused.run_id)
    assert (cancelled.status, cancelled.asks) == ("cancelled", ())
    assert (await orchestrator.resume(paused.run_id)).asks == paused.asks


async def test_a_wait_lets_its_time_pass(orchestrator):
    began = datetime.now(UTC)
    flow = flow_of(nap=step.wait(seconds=0.5), then=sh("true", depends_on=["nap"]))

    run = await orchestrator.run(flow)
    assert run.steps["then"].history[0].started_at >= began + timedelta(seconds=0.5)


async def test_a_fork_keeps_what_does_not_depend_on_its_step(orchestrator):
    steps = {"a": noted("a"), "b": noted("b", depends_on=["a"]), "side": noted("side")}
    first = await orchestrator.run(flow_of(**steps, c=noted("c", depends_on=["b"])))
    assert ran() == ["a", "b", "c", "side"]

    same = await orchestrator.fork(first.run_id, "b")
    assert (same.forked_from, same.handoffs, ran()) == (first.run_id, first.handoffs, ["b", "c"])
    edited = flow_of(**steps, c=noted("c", "echo 2", depends_on=["b"]))
    for _ in range(2):
        other = await orchestrator.fork(same.run_id, "c", flow=edited, run_id="edited")
    assert (other.handoffs["c"], other.steps["a"].kept_from, ran()) == (2, first.run_id, ["c"])
    assert await orchestrator.get(first.run_id) == first
    with pytest.raises(InvalidRequest, match="Did you mean 'side'"):
        await orchestrator.fork(first.run_id, "sid")


async def test_a_fork_lays_new_fields_over_its_parents_input(orchestrator):
    def echoing(*fields):
        echo = step.script(run=["sh", "-c", 'cat "$RELAY_INPUT_JSON"'], output={"handoff": "got"})
        return define_flow(
            name="echo", version="1", input={"required": [*fields]}, steps={"e": echo}
        )

    given = {"long": "x" * 20_000, "old": 1}
    first = await orchestrator.run(echoing("old"), given)
    with pytest.raises(InvalidInput, match="'new' is a required"):
        await orchestrator.fork(first.run_id, "e", flow=echoing("old", "new"))
    second = await orchestrator.fork(first.run_id, "e", flow=echoing("new"), input={"new": 2})
    third = await orchestrator.fork(second.run_id, "e", input={"old": 3})
    assert third.handoffs == {"got": given | {"old": 3, "new": 2}}


async def test_a_fork_can_start_inside_a_loop(orchestrator):
    first = await orchestrator.run(flow_of(again=counting_loop(to=3)))
    ran()

    assert (await orchestrator.fork(first.run_id, "again[1].count")).handoffs == {"n": 3}
    assert ran() == ["again[1].count", "again[2].count"]


async def test_a_run_can_be_seen_as_it_was(orchestrator):
    run = await orchestrator.run(flow_of(again=counting_loop(to=2)))
    past = [await orchestrator.get(run.run_id, at=at) for at in range(1, run.version + 1)]

    assert [one.version for one in past] == list(range(1, run.version + 1))
    assert (past[0].status, past[0].handoffs, past[-1]) == ("running", {}, run)
    with pytest.raises(NotFound, match=f"has {run.version} events"):
        await orchestrator.get(run.run_id, at=run.version + 1)
