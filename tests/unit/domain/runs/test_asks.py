"""Questions, their answers, and the pause in between."""

from datetime import timedelta

import pytest

from relay_domain.runs.decide.waits import MAX_MESSAGE_CHARACTERS, MAX_QUESTIONS_BYTES
from relay_proto.content import Content
from relay_proto.decider import StreamSchedule
from relay_proto.errors import InvalidAnswer, NotAsking
from relay_proto.runs.commands import AnswerStep
from relay_proto.runs.step_options import Question
from tests.support.runs import (
    OK,
    RUN_ID,
    START,
    answer,
    answered,
    ask,
    asked,
    claim,
    each,
    ended,
    fails,
    given,
    given_input,
    loop,
    paused,
    queued,
    reported,
    run_ended,
    script,
    succeeds,
    unpaused,
    wake,
    writes,
)

SAID = {"handoff": "said"}


def question(kind, **fields):
    options = {"options": ["red", "blue"]} if "select" in kind else {}
    return {"id": "q", "label": "?", "kind": kind, **options, **fields}


def refusal(run, action):
    """A refused answer changes nothing."""
    before = run.restored()
    with pytest.raises(InvalidAnswer) as refused:
        run.when(action)
    assert run.run == before
    return [str(fault) for fault in refused.value.faults]


def test_a_question_pauses_the_run_which_then_needs_nothing():
    run = given(a=script(), gate=ask("a"))
    run.when(succeeds("a")).then(reported("a"), ended("a", "succeeded"), asked("gate"), paused())
    assert (run.facts.status, run.statuses["gate"]) == ("paused", "waiting")
    assert run.schedule == StreamSchedule(paused=True)
    run.when(wake(10**8)).then_nothing()


def test_an_answer_is_the_steps_handoff_and_the_run_goes_on():
    run = given(gate=ask(output=SAID), b=script("gate"))
    run.when(answer(ok=False)).then(
        answered("gate"), ended("gate", "succeeded"), unpaused(), queued("b")
    )
    assert (run.answer.status, run.handoffs) == ("running", {"said": {"ok": False}})


def test_the_last_answer_ends_the_run():
    given(gate=ask()).when(answer(ok=True)).then(
        answered("gate"), ended("gate", "succeeded"), unpaused(), run_ended("succeeded")
    )


def test_a_question_holds_no_slot_and_the_run_pauses_only_once_nothing_else_is_due():
    run = given({"parallelism": 1}, gate=ask(), a=script(max_retries=1))
    for action in (claim("a"), fails("a"), wake(2)):
        assert run.when(action).facts.status == "running"
    assert run.when(succeeds("a")).facts.status == "paused"


@pytest.mark.parametrize("name", [None, "gate"])
def test_an_answer_sent_twice_is_used_once(name):
    run = given(gate=ask(output=SAID), b=script("gate")).after(answer(name, ok=True))
    with pytest.raises(NotAsking, match="may have been answered already"):
        run.when(answer(name, ok=False))
    assert run.handoffs == {"said": {"ok": True}}


def test_each_iteration_asks_anew_and_takes_no_earlier_answer():
    until = {"from": "handoff.said.ok", "equals": True}
    run = given(fix=loop({"gate": ask(output=SAID)}, until=until))
    assert run.when(answer("fix[0].gate", ok=False)).facts.status == "paused"
    with pytest.raises(NotAsking, match=r"is not waiting .* --step: fix\[1\].gate"):
        run.when(answer("fix[0].gate", ok=True))
    assert run.when(answer(ok=True)).facts.status == "succeeded"


def test_several_may_be_open_and_then_an_answer_names_its_own():
    run = given_input([5, 6], m=each({"gate": ask(output=SAID)}, output={"handoff": "all"}))
    with pytest.raises(NotAsking, match=r"Several .* --step: m\[0\].gate, m\[1\].gate\.$"):
        run.when(answer(ok=True))
    run.when(answer("m[1].gate", ok=True)).then(
        answered("m[1].gate"), ended("m[1].gate", "succeeded")
    )
    assert run.when(answer(ok=False)).handoffs == {"all": [{"ok": False}, {"ok": True}]}


@pytest.mark.parametrize(("count", "end"), [(10, "m[9].gate."), (11, "m[9].gate, ….")])
def test_a_refusal_lists_ten_of_them_at_most(count, end):
    run = given_input([0] * count, m=each({"gate": ask()}, concurrency=count))
    with pytest.raises(NotAsking) as refused:
        run.when(answer(ok=True))
    assert refused.value.message.endswith(end)


@pytest.mark.parametrize(
    ("kind", "good", "bad", "said"),
    [
        ("text", "", "a\nb", "Give one line of text."),
        ("text", "\0\ud800", 1, "Give one line of text."),
        ("multiline", "a\n" * 9000, ["a"], "Give text."),
        ("select", "red", "rde", "'rde' is not an option. Did you mean 'red'?"),
        ("multiselect", [], "red", "Give a list of any of: red, blue."),
        ("multiselect", ["blue", "red"], ["red", "red"], "Name each option once."),
        ("confirm", False, "yes", "Give true or false."),
        ("number", 0, True, "Give a number."),
        ("number", -1.5, None, "It has no default. Give a number."),
    ],
    ids=range(9),
)
def test_a_wrong_answer_is_refused_with_its_field_and_leaves_the_question_open(
    kind, good, bad, said
):
    run = given(gate=ask(questions=[question(kind)], output=SAID))
    assert refusal(run, answer(q=bad)) == [f"answers.q: {said}"]
    assert run.when(answer(q=good)).handoffs == {"said": {"q": good}}


def test_every_fault_of_an_answer_is_listed():
    assert refusal(given(gate=ask()), answer(oks=True)) == [
        "answers.ok: It has no default. Give true or false.",
        "answers.oks: There is no such question. Did you mean 'ok'?",
    ]


@pytest.mark.parametrize("data", [b"[]", b"null", b"{", b"\xff", b"[" * 9000], ids=range(5))
def test_answers_that_are_no_json_object_are_refused(data):
    command = AnswerStep(run_id=RUN_ID, answers=Content.of(data))
    assert refusal(given(gate=ask()), lambda _: [command]) == [
        "answers: Give a JSON object, with the questions' ids as its keys."
    ]


@pytest.mark.parametrize(("answers", "value"), [({}, 3), ({"q": None}, 3), ({"q": 0}, 0)])
def test_a_default_stands_in_for_no_answer(answers, value):
    run = given(gate=ask(questions=[question("number", default=3)], output=SAID))
    assert run.when(answer(**answers)).handoffs == {"said": {"q": value}}


def test_answers_must_fit_the_outputs_schema():
    schema = {"properties": {"q": {"maximum": 9}}}
    run = given(gate=ask(questions=[question("number")], output={**SAID, "schema": schema}))
    assert refusal(run, answer(q=10)) == ["answers.q: 10 is greater than the maximum of 9"]
    assert run.when(answer(q=9)).facts.status == "succeeded"


def test_the_message_is_a_template_over_the_item_and_the_handoffs():
    gate = ask(message="{{index}}: {{item}} of {{plan}}?", context_from=["plan"])
    body = {"gate": gate}
    run = given_input(["{{x}}"], a=script(output={"handoff": "plan"}), m=each(body, "a"))
    [opened] = run.when(writes("a", {"n": [True]})).facts.asks
    assert (opened.message, opened.questions) == ('0: {{x}} of {"n": [true]}?', (Question(**OK),))


def test_a_message_that_cannot_be_rendered_fails_the_step():
    assert given(gate=ask(message="{{input.topic}}")).facts.error.code == "MISSING_VALUE"


@pytest.mark.parametrize(("over", "end"), [(0, ""), (1, "\n[... the rest is left out ...]")])
def test_a_long_message_is_cut(over, end):
    run = given_input("x" * (MAX_MESSAGE_CHARACTERS + over), gate=ask(message="{{input}}"))
    assert run.facts.asks[0].message == "x" * MAX_MESSAGE_CHARACTERS + end


def test_questions_may_come_from_a_handoff():
    run = given(a=script(output=SAID), gate=ask("a", questions="handoff.said.open"))
    assert run.when(writes("a", {"open": [OK]})).facts.asks[0].questions == (Question(**OK),)


@pytest.mark.parametrize("value", [{"open": []}, {}])
def test_with_none_to_ask_the_run_goes_straight_on(value):
    gate = ask(questions={"from": "input.open", "required": False}, output=SAID)
    run = given_input(value, gate=gate)
    assert (run.facts.status, run.handoffs) == ("succeeded", {"said": {}})


def test_unless_the_schema_wants_an_answer():
    gate = ask(questions="input", output={**SAID, "schema": {"required": ["ok"]}})
    assert given_input([], gate=gate).facts.error.code == "HANDOFF_SCHEMA"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("Why?", "input: Input should be a valid list"),
        ([{"id": "a", "lable": "?"}], "input.0.lable: Unknown field. Did you mean 'label'?"),
        ([OK, OK], "Two questions have the id 'ok'."),
    ],
)
def test_what_is_no_list_of_questions_fails_the_step(value, said):
    error = given_input(value, gate=ask(questions="input")).facts.error
    assert error.code == "INVALID_VALUE"
    assert said in error.message


@pytest.mark.parametrize(("count", "status"), [(100, "paused"), (101, "failed")])
def test_a_step_asks_a_hundred_questions_at_most(count, status):
    questions = [{**OK, "id": f"q{number}"} for number in range(count)]
    assert given_input(questions, gate=ask(questions="input")).facts.status == status


@pytest.mark.parametrize(("over", "status"), [(0, "paused"), (1, "failed")])
def test_the_questions_must_fit_in_an_event(over, status):
    room = MAX_QUESTIONS_BYTES - len(f"[{Question(id='q', label='').model_dump_json()}]")
    questions = [{"id": "q", "label": "x" * (room + over)}]
    assert given_input(questions, gate=ask(questions="input")).facts.status == status


def test_a_question_is_open_until_its_timeout_and_no_longer():
    run = given(gate=ask(timeout=60, on_fail="help"), help=script())
    assert run.schedule == StreamSchedule(START + timedelta(seconds=60), paused=True)
    run.when(wake(59.999)).then_nothing()
    run.when(wake(0.001)).then(unpaused(), ended("gate", "failed"), queued("help"))
    assert run.facts.steps["gate"].error.code == "TIMEOUT"
    with pytest.raises(NotAsking):
        run.when(answer(ok=True))


def test_an_answer_after_the_timeout_is_refused_though_the_wake_up_is_late():
    run = given(gate=ask(timeout=60))
    run.now += timedelta(seconds=60)
    with pytest.raises(NotAsking, match="has run out"):
        run.when(answer(ok=True))


def test_an_answer_takes_the_timeout_away():
    run = given(gate=ask(timeout=60), other=ask()).after(answer("gate", ok=True))
    assert run.schedule == StreamSchedule(paused=True)
    run.when(wake(60)).then_nothing()
