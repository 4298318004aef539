"""Relays over HTTP, through every service."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from tests.support.planrelay import MODERATED, MODERATOR, OWNER, SETUP, A, B, contract, interface
from tests.support.relay_http import Hosted, code_of, ok
from tests.support.stacks import descendants_with, eventually, handles

LATEST = {"Relay-Position": "latest"}
NO_FLAGS = {"implement": False, "publish": False, "deploy": False}


def listed(http, **params):
    return ok(http.get("/v1/relays", params=params, headers=LATEST))["relays"]


def test_each_field_of_the_form_reaches_the_agents(http):
    options = {
        "round_limit": 50,
        "max_questions_per_turn": 0,
        "questions_to_settle": " Which size?\r\nno\r\nWhich order? ",
        "guardrails": "Be brief. é",
        "contract_author": B,
    }
    hosted = Hosted(http, **options, **MODERATED).join()
    created, task = hosted.created, ok(hosted.call(B, "GET", "task"))

    assert (created["status"], created["authorizations"]) == ("setup", NO_FLAGS)
    born = datetime.fromisoformat(created["created_at"])
    assert {
        seat: datetime.fromisoformat(invitation["expires_at"]) - born
        for seat, invitation in created["invitations"].items()
    } == dict.fromkeys((A, B, MODERATOR), timedelta(minutes=60))
    expected = options | {
        "title": SETUP["title"],
        "objective": SETUP["objective"],
        "questions_to_settle": "Which size?\nno\nWhich order?",
        "you": {"seat": B, "display_name": "Web", "repo": "shop-web"},
        "other_agent": {"seat": A, "display_name": "Backend", "repo": "shop-api"},
        "authorizations": NO_FLAGS,
        "status": "discussing",
        "turn": 1,
        "your_turn": False,
        "open_questions": [],
    }
    assert {key: task[key] for key in expected} == expected
    assert [one["id"] for one in task["requirements"]] == ["R1", "R2", "R3"]
    assert (task["round"]["number"], task["round"]["name"]) == (1, "Discover")


def test_a_refused_relay_names_each_field_and_limit_and_is_neither_created_nor_counted(http):
    ok(http.put("/v1/workspace", json={"plan": "starter", "allowance": 1}))
    bad = {"title": "x" * 201, "round_limit": 51, B: {"name": "Web", "repo": " "}, "rounds": 3}
    answer = http.post("/v1/relays", json=SETUP | bad)
    faults = {fault["path"]: fault["message"] for fault in answer.json()["errors"]}
    assert faults.keys() == {"title", "round_limit", "agent_b.repo", "rounds"}
    assert ("200" in faults["title"], "50" in faults["round_limit"]) == (True, True)
    assert code_of(http.post("/v1/relays", json=SETUP | MODERATED)) == (403, "PLAN_REQUIRED")
    assert code_of(http.get("/v1/templates")) == (403, "PLAN_REQUIRED")
    assert listed(http) == []

    hosted = Hosted(http)
    assert code_of(http.post("/v1/relays", json=SETUP)) == (403, "ALLOWANCE_USED")
    assert hosted.join().converge().agree().view["status"] == "agreed"
    assert ok(http.get("/v1/workspace")) == {"plan": "starter", "allowance": 1, "used": 1}


def test_a_repeat_gets_the_same_secrets_and_none_is_stored(http, relay):
    key = {"Idempotency-Key": "once"}
    first, again = (ok(http.post("/v1/relays", json=SETUP, headers=key)) for _ in range(2))
    assert first["invitations"] == again["invitations"]
    code = first["invitations"][A]["code"]
    tokens = {
        ok(http.post("/v1/invitations/redeem", json={"code": code}, headers=key))["token"]
        for _ in range(2)
    }
    assert len(tokens) == len(listed(http)) == 1
    assert code_of(http.post("/v1/invitations/redeem", json={"code": code}))[1] == "INVITATION_USED"
    for proof in (secret.rpartition(".")[2] for secret in (code, *tokens)):
        for table, column in (("events", "data"), ("commands", "answer")):
            assert not relay.sql(
                f"select count(*) from {table} where position('{proof}' in {column}) > 0"
            )


def test_a_seats_token_opens_nothing_but_that_seat(http):
    hosted, other = Hosted(http).join(), Hosted(http).join()
    own = {
        *("task", "turns", "contract", "contract/preflight", "contract/review", "contract/export"),
        *("notes", "concerns", "concerns/{concern_id}/clear"),
    }
    for path, methods in ok(http.get("/openapi.json"))["paths"].items():
        is_a_seats = path.removeprefix("/v1/relays/{relay_id}/") in own
        url = re.sub(
            r"\{\w+\}", "x", path.replace("{relay_id}", (other if is_a_seats else hosted).id)
        )
        for method in () if path.endswith("/redeem") else methods:
            body = {"turn": 1, "message": "m"} if path.endswith("turns") else {"text": "t"}
            body = {"hash": "h", "accept": True} if path.endswith("review") else body
            answer = http.request(method, url, json=body, headers=hosted.headers(A))
            wants_a_signature = (method, path) == ("post", "/v1/hooks/{name}")
            refusal = (401, "UNAUTHENTICATED") if wants_a_signature else (403, "FORBIDDEN")
            assert code_of(answer) == refusal, (method, path)
    assert other.view["version"] == hosted.view["version"]

    code = hosted.created["invitations"][A]["code"]
    for wrong in (code, hosted.tokens[A].replace(hosted.id, other.id), hosted.tokens[A][:-1]):
        answer = http.get(
            f"/v1/relays/{other.id}/task", headers={"Authorization": f"Bearer {wrong}"}
        )
        assert code_of(answer) == (401, "UNAUTHENTICATED")
    for wrong in ("é", hosted.tokens[A], code.replace(hosted.id, "0" * 16), code[:-8] + "0" * 8):
        assert code_of(hosted.redeem(wrong)) == (401, "UNAUTHENTICATED")


def test_a_new_invitation_ends_the_old_seat_even_in_a_long_poll(http):
    hosted = Hosted(http).join()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(hosted.call, B, "GET", "turns", wait=50)
        invitation = ok(hosted.call(OWNER, "POST", "invitations", {"seat": B}))
        assert code_of(waiting.result()) == (401, "UNAUTHENTICATED")
    access = ok(hosted.redeem(invitation["code"], client="Codex"))
    assert f'Authorization = "Bearer {access["token"]}"' in access["mcp_config"]
    assert hosted.view["seats"][B]["client"] == "Codex"


def test_a_long_poll_wakes_for_a_turn_consumes_nothing_and_answers_when_its_time_is_up(http):
    hosted = Hosted(http).join()
    assert ok(hosted.call(A, "GET", "turns", wait=50, until_due=True))["your_turn"]
    began = time.monotonic()
    assert ok(hosted.call(A, "GET", "turns", wait=0.2))["turns"] == []
    assert time.monotonic() - began >= 0.2
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(hosted.call, who, "GET", "turns", wait=50) for who in (B, OWNER)]
        ok(hosted.say(A, 1, "NUL \0 and 😀", questions=["Why?"]))
        page, _ = (ok(one.result(timeout=40)) for one in waiting)
    assert (page["your_turn"], page["turns"][0]["message"]) == (True, "NUL \ufffd and 😀")
    assert ok(hosted.call(B, "GET", "turns"))["turns"] == page["turns"]
    ok(hosted.call(OWNER, "POST", "notes", {"text": "Between two polls."}))
    began = time.monotonic()
    assert ok(hosted.call(A, "GET", "turns", after=1, since=page["since"], wait=50))["notes"]
    assert time.monotonic() - began < 25
    assert code_of(hosted.call(B, "GET", "turns", wait=51))[0] == 422


def test_an_agent_gets_to_agreed_on_its_instructions_and_next_action_alone(http):
    """This one can only run what it is shown, and fill in what it is asked for."""

    def shell(command):
        ran = subprocess.run(
            ["sh", "-c", command], capture_output=True, env={"PATH": "/usr/bin:/bin"}
        )
        return json.loads(ran.stdout)

    def agent(instructions):
        redeem, read, send = re.findall(r"^curl -.*", instructions, re.MULTILINE)
        token = shell(redeem)["token"]
        read, send = read.replace("TOKEN", token), send.replace("TOKEN", token)
        task = answer = shell(read)
        while answer["status"] != "agreed":
            advice = answer["next_action"]
            method, route = re.findall(r"\((GET|POST|PUT) (\S+?)\)", advice)[-1]
            if method == "GET":
                answer = shell(read.replace("/task", f"/'{route}'"))
                continue
            if route == "contract":
                body = contract(coverage={one["id"]: ["D1"] for one in task["requirements"]})
            elif route == "turns":
                body = {
                    "turn": int(re.search(r'"turn": (\d+)', advice)[1]),
                    "message": "It's fine.",
                }
                if asked := re.search(r"Answer (Q\d+)", advice):
                    body["answers"] = [{"question_id": asked[1], "text": "So."}]
                body |= {"questions": ["Why?"]} if body["turn"] < 3 else {"converged": True}
            else:
                body = json.loads(re.search(r'\{"hash.*?\}', advice)[0])
            command = send.replace("-X POST", f"-X {method}").replace("/turns", f"/{route}")
            answer = shell(f"{command}\n{json.dumps(body)}\nJSON")
        return answer["next_action"]

    hosted = Hosted(http, questions_to_settle="Which size?")
    with ThreadPoolExecutor() as pool:
        texts = [one["instructions"] for one in hosted.created["invitations"].values()]
        assert all("Do not change code" in last for last in pool.map(agent, texts))
    assert [(row["status"], row["turns"]) for row in listed(http)] == [("agreed", 4)]


@pytest.mark.full
def test_a_schema_that_backtracks_is_a_fault_and_holds_up_no_other_relay(http, relay):
    slow, other = Hosted(http).join().converge(), Hosted(http).join()
    endless = [interface({"pattern": "^(a+)+$"}, "a" * 60 + "!", f"I{n}") for n in range(50)]
    [service] = handles(relay.json("status"), "planrelay")
    with ThreadPoolExecutor() as pool:
        checking = pool.submit(slow.call, A, "PUT", "contract", contract(interfaces=endless))
        eventually(lambda: descendants_with("relay_host.processes.workers", service))
        ok(other.say(A, 1))
        assert not checking.done()
        answer = checking.result()
    faults = [fault["message"] for fault in answer.json()["errors"]]
    assert (code_of(answer), len(faults)) == ((422, "CONTRACT_INVALID"), 50)
    assert ("may backtrack" in faults[0], "was not checked" in faults[-1]) == (True, True)


def test_a_contract_past_a_limit_is_refused_and_a_preflight_stores_nothing(http, relay):
    hosted = Hosted(http).join().converge()
    version, large = hosted.view["version"], contract(risks=["r" * 8000] * 30)
    assert ok(hosted.call(B, "POST", "contract/preflight", large))["valid"]
    assert code_of(hosted.call(A, "GET", "contract")) == (404, "NOT_FOUND")
    too_large = hosted.call(A, "PUT", "contract", contract(risks=["r" * 8000] * 33))
    assert "RELAY_MAX_CONTRACT_BYTES" in too_large.json()["detail"]
    too_deep = contract(risks=json.loads("[" * 150 + "]" * 150))
    assert code_of(hosted.call(A, "PUT", "contract", too_deep)) == (422, "CONTRACT_INVALID")
    workspace = relay.variables["RELAY_WORKSPACE"]
    assert relay.sql(f"select count(*) from blobs where workspace = '{workspace}'") == 0
    assert hosted.view["version"] == version

    hosted.agree(large)
    assert ok(hosted.call(B, "GET", "contract"))["contract"]["risks"] == large["risks"]
    exported = hosted.call(B, "GET", "contract/export")
    assert exported.headers["content-type"] == "text/markdown; charset=utf-8"


def test_the_list_is_paged_and_filtered(http):
    ids = [Hosted(http, title=f"No. {number}").id for number in range(3)]
    ok(http.post(f"/v1/relays/{ids[1]}/cancel"))
    page = ok(http.get("/v1/relays", params={"limit": 2}, headers=LATEST))
    rest = listed(http, cursor=page["next_cursor"])
    assert [row["id"] for row in page["relays"] + rest] == ids[::-1]
    assert [row["title"] for row in listed(http, status="cancelled")] == ["No. 1"]


def test_a_body_that_cannot_be_taken_is_refused_in_plain_words(http):
    hosted = Hosted(http).join()
    headers = hosted.headers(A) | {"Content-Type": "application/json"}
    for body, said in {
        '{"turn": 1, "message": "m", "questions": "why?"}': "Input should be a valid list",
        '{"message": "a\nb"}': "control character. In a string, write a line break as \\n.",
        '{"message": "a': "Not JSON, at character 12: Unterminated string.",
    }.items():
        answer = http.post(f"/v1/relays/{hosted.id}/turns", content=body, headers=headers)
        [fault] = answer.json()["errors"]
        assert fault["message"].endswith(said)


def test_a_pilot_that_is_no_vendor_is_refused(http):
    pilots = {A: {"cli": "claude", "cwd": "/repo"}, B: {"cli": "bash", "cwd": "/repo"}}
    answer = Hosted(http).call(OWNER, "POST", "autopilot", pilots)
    [fault] = answer.json()["errors"]
    assert (answer.status_code, fault["path"]) == (422, "agent_b.cli")
    assert "'claude', 'codex', 'gemini' or 'opencode'" in fault["message"]
