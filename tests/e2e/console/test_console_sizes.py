"""However large a run is, its page is small."""

from tests.support.console import script, start

MOST_BYTES = 200_000


def fetched(console, path):
    answer = console.get(path)
    assert answer.status_code == 200, answer.text
    assert len(answer.content) < MOST_BYTES
    return answer.text


def test_a_flow_of_five_thousand_steps_is_shown_around_the_chosen_one(http, console):
    ask = {"kind": "ask", "questions": [{"id": "q", "label": "Go?"}]}
    chain = {f"s{n}": script(depends_on=[f"s{n - 1}"]) for n in range(1, 5000)}
    run = start(http, {"s0": ask, **chain})

    page = fetched(console, f"runs/{run}?step=s4000")

    assert 'id="node-s4000"' in page
    assert 'id="row-s4000"' in page
    assert 'id="node-s0"' not in page


def test_a_map_whose_items_all_ask_shows_a_few_questions(http, console):
    body = {"ask": {"kind": "ask", "questions": [{"id": "q", "label": "Go?"}]}}
    each = {"kind": "map", "over": "input.items", "body": body, "concurrency": 1000}
    run = start(http, {"each": each}, input={"items": list(range(1000))})

    assert "995 more steps asking" in fetched(console, f"runs/{run}?step=each")
    assert 'id="answer-each[900].ask"' in fetched(console, f"runs/{run}?step=each[900].ask")


def test_long_output_shows_its_end_and_a_long_handoff_its_beginning(http, console):
    printing = script('echo "[0"; seq -f ",%g" 300000; echo "]"', output={"handoff": "numbers"})
    run = start(http, {"a": printing})

    page = fetched(console, f"runs/{run}?step=a")

    assert ",300000\n]" in page
    assert "This is its beginning." in page
    output = console.get(f"runs/{run}/output?step=a&attempt=1")
    assert output.text.count("\n") == 300_002
    assert output.headers["Content-Disposition"].startswith("attachment")
