"""A page renders whatever state it meets, and is small however large that is."""

from tests.support.console import MARKUP, script, start
from tests.support.planrelay import A, B, contract
from tests.support.relay_http import Hosted, ok

MOST_BYTES = 200_000


def fetched(console, path):
    answer = console.get(path)
    assert answer.status_code == 200, answer.text
    assert len(answer.content) < MOST_BYTES
    assert "<img src=x" not in answer.text
    return answer.text


def test_each_kind_of_step_shows_at_each_event_of_its_run(http, console):
    again = {"kind": "loop", "until": {"from": "handoff.done", "equals": True}, "max_iterations": 2}
    steps = {
        "both": {"kind": "parallel", "branches": ["nap", "pick"]},
        "nap": {"kind": "wait", "seconds": 0},
        "pick": {"kind": "branch", "run": ["true"], "on_exit": {"0": "again", "1": "agent"}},
        "again": again | {"body": {"try": script("echo false", output={"handoff": "done"})}},
        "agent": {"kind": "agent", "cli": "sh", "task": MARKUP},
    }
    run = ok(http.get(f"/v1/runs/{start(http, steps, options={'max_budget_usd': 2})}"))
    path = f"runs/{run['run_id']}"

    for version in range(1, run["version"] + 1):
        assert f"Event {version} of" in fetched(console, f"{path}?at={version}&step=again")
    for step in run["steps"]:
        assert f"<h2>{step}</h2>" in fetched(console, f"{path}?step={step}")
    assert all(words in fetched(console, path) for words in ("LOOP_EXHAUSTED", "Budget in USD"))


def test_a_guest_shows_its_result_and_has_no_screen(http, console):
    token = ok(http.post("/v1/agents/guests", json={"cli": MARKUP, "name": "Guest"}))["token"]
    as_guest = {"Authorization": f"Bearer {token}"}
    ok(http.post("/v1/agents/me/results", json={"data": ["Found", MARKUP]}, headers=as_guest))

    page = fetched(console, "agents/Guest")

    assert "Found" in page
    assert 'id="screen"' not in page


def test_an_unresolved_relay_shows_what_stayed_open(http, console):
    hosted = Hosted(http).join().converge()
    for number in range(5):
        hash = ok(hosted.call(A, "PUT", "contract", contract(summary=f"Try {number}")))["hash"]
        review = {"hash": hash, "accept": False, "objections": [MARKUP]}
        ok(hosted.call(B, "POST", "contract/review", review))

    assert "What stayed open" in fetched(console, f"relays/{hosted.id}")
    assert "Try 4" in console.get(f"relays/{hosted.id}/contract").text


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
