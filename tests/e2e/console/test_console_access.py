"""Signing in, and what a session opens."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.console import hidden_fields, new_link, script, signed_in, start
from tests.support.relay_http import ok


@pytest.fixture
def stranger(http):
    with httpx2.Client(base_url=http.base_url, trust_env=False) as client:
        yield client


def test_relay_ui_prints_a_link_that_sets_a_cookie_for_the_console_alone(relay, stranger):
    printed = relay.run("ui", "--no-open")
    answer = stranger.get(printed.stdout.strip())

    assert "It works once." in printed.stderr
    assert answer.headers["Location"] == f"/ui/{relay.variables['RELAY_WORKSPACE']}/runs"
    cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "Path=/ui", "SameSite=lax"} <= set(attributes)
    assert "No runs yet" in stranger.get(answer.headers["Location"]).text
    secret = cookie.partition("=")[2]
    for headers in ({"Cookie": cookie}, {"Authorization": f"Bearer {secret}"}):
        for method, path in (("GET", "/v1/runs"), ("POST", "/v1/console-links"), ("POST", "/mcp")):
            assert stranger.request(method, path, headers=headers).status_code == 401


def test_relay_ui_opens_the_link_in_a_browser(relay, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
    browser.chmod(0o755)

    printed = relay.run("ui", BROWSER=str(browser))

    assert (tmp_path / "opened").read_text() == printed.stdout
    assert printed.stderr == ""


def test_of_many_who_bring_one_link_at_once_one_gets_in(http):
    link = new_link(http)

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda _: httpx2.get(link, trust_env=False), range(8)))

    assert sorted(answer.status_code for answer in answers) == [303] + [401] * 7
    assert "has been used, or has expired" in max(answers, key=lambda a: a.status_code).text


def test_a_stranger_gets_only_the_static_files(http, stranger):
    pages = ["", "/", "/w", "/w/runs", "/w/runs/x", "/w/changes", "/w/blobs/x", "/w/nowhere"]
    for path in [*pages, "/-/sign-out", "/-/sign-in?code=wrong"]:
        answer = stranger.get(f"/ui{path}")
        assert (answer.status_code, "<code>relay ui</code>" in answer.text) == (401, True), path
    assert "`relay ui`" in stranger.get("/").json()["detail"]
    assert stranger.post("/ui/w/relays/new", content=b"\xff").status_code == 401
    assert stranger.get("/ui/-/static/console.js").status_code == 200
    assert not [path for path in ok(http.get("/openapi.json"))["paths"] if path.startswith("/ui")]


def test_a_page_allows_no_inline_script_and_nothing_from_elsewhere(console):
    answer = console.get("runs")

    policy = answer.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
    assert answer.headers["Cache-Control"] == "no-store"


def test_a_form_needs_its_own_sessions_token_and_origin(http, console):
    run = start(http, {"a": {"kind": "wait", "seconds": 600}}, wait=0)
    fields = hidden_fields(console.get(f"runs/{run}"), "cancel")

    with signed_in(http) as other_session:
        assert other_session.post(f"runs/{run}", data=fields).status_code == 403
    assert console.post(f"runs/{run}", data=fields | {"_token": ""}).status_code == 403
    elsewhere = {"Origin": "http://127.0.0.1:1"}
    assert console.post(f"runs/{run}", data=fields, headers=elsewhere).status_code == 403
    assert ok(http.get(f"/v1/runs/{run}"))["status"] == "running"

    assert console.post(f"runs/{run}", data=fields).status_code == 303
    assert ok(http.get(f"/v1/runs/{run}?wait=50"))["status"] == "cancelled"


def test_a_form_sent_twice_counts_once_and_a_new_page_counts_again(http, console):
    run = start(http, {"a": script()})

    def fork(fields):
        return console.post(f"runs/{run}", data=fields).headers["Location"]

    first, second = (hidden_fields(console.get(f"runs/{run}?step=a"), "fork-a") for _ in "12")

    assert fork(first) == fork(first) != fork(second)
    assert len(ok(http.get("/v1/runs", headers={"Relay-Position": "latest"}))["runs"]) == 3


def test_an_answer_sent_twice_is_not_refused_but_a_late_one_is(http, console):
    run = start(http, {"a": {"kind": "ask", "questions": [{"id": "q", "label": "Who?"}]}})
    fields = hidden_fields(console.get(f"runs/{run}"), "answer-a")

    first, repeat, late = (
        console.post(f"runs/{run}", data=fields | {"answers.q": q}) for q in "aab"
    )

    assert (first.status_code, repeat.status_code, late.status_code) == (303, 303, 409)
    assert "No question is open." in late.text


def test_signing_out_ends_the_session_even_for_a_copy_of_the_cookie(console, stranger):
    stranger.cookies.update(console.cookies)
    token = re.search(r'name="_token" value="(\w+)"', console.get("runs").text)[1]
    assert stranger.get("/ui/w/runs").status_code == 200

    answer = console.post(console.base_url.join("/ui/-/sign-out"), data={"_token": token})

    assert "Signed out" in answer.text
    assert stranger.get("/ui/w/runs").status_code == 401


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("nowhere", 404, "There is no such page."),
        ("runs/missing", 404, "There is no run"),
        ("agents/missing", 404, "There is no agent"),
        ("relays/missing", 404, "There is no relay"),
        (f"blobs/{'0' * 64}", 404, "has no blob"),
        ("blobs/%00", 422, "sha256"),
        ("runs?status=asleep", 422, "status: Input should be"),
        ("runs?flow=%00", 422, "must be one line"),
        (f"runs?cursor={2**63}", 422, "cursor: Input should be less"),
        ("messages?search=%00", 422, "must be one line"),
        ("changes", 422, "after: Field required"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(console, path, status, words):
    answer = console.get(path)

    assert (answer.status_code, answer.headers["Content-Type"][:9]) == (status, "text/html")
    assert words in answer.text
