"""Runs in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP, script, start
from tests.support.relay_http import ok
from tests.support.stacks import until, write_flow

pytestmark = pytest.mark.xdist_group("console")


def node(page, name):
    return page.locator("#graph").get_by_role("link", name=f"{name}:")


FEATURE = """
    'plan': step.prompt(prompt='Plan {{input.goal}}', output={'handoff': 'plan'}),
    'approve': step.ask(depends_on=['plan'], output={'handoff': 'verdict'},
                        questions=[{'id': 'ok', 'label': 'Build it?', 'kind': 'confirm'}]),
    'build': step.script(run='echo built', depends_on=['approve']),
"""
INPUT = """
    from typing import Literal
    from pydantic import Field
    class Input(BaseModel):
        goal: str = Field(description='What to build.')
        tries: int = Field(default=2, le=5)
        risk: Literal['low', 'high'] = 'low'
"""


def test_a_pushed_flow_is_started_answered_replayed_and_forked(page, http, relay, tmp_path):
    page.get_by_role("link", name="Start a run").click()
    expect(page.get_by_text("No flow has been pushed")).to_be_visible()
    files = {"replies.json": {"plan": {"steps": [MARKUP]}}}
    flow = write_flow(tmp_path, FEATURE, fields="input=Input", preamble=INPUT, files=files)
    relay.json("push", flow, "--provider", "scripted")
    page.reload()

    page.get_by_label("Goal").fill(MARKUP)
    page.get_by_label("Tries").fill("6")
    page.get_by_label("high").check()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_label("Tries")).to_have_accessible_description(re.compile("or equal to 5"))
    page.get_by_label("Tries").fill("5")
    page.get_by_role("button", name="Start").click()

    status = page.locator("#run-status")
    expect(status).to_have_text("paused")
    expect(page.locator("#results pre").first).to_contain_text('"tries": 5, "risk": "high"')
    parent = page.url.rpartition("/")[2]
    page.get_by_label("Yes").check()
    page.get_by_role("button", name="Answer").click()
    expect(status).to_have_text("succeeded")
    node(page, "plan").click()
    expect(page.locator("#details pre").first).to_have_text(f"Plan {MARKUP}")

    slider, nodes = page.get_by_role("slider", name="Replay"), page.locator(".node")
    slider.press("Home")
    expect(nodes).to_have_class(["node pending"] * 3)
    expect(page.locator("#replay summary")).to_contain_text("relay.run.started")
    for _ in range(2):
        slider.press("ArrowRight")
    expect(nodes).to_have_class(["node running", "node pending", "node pending"])
    expect(page.locator("#replay summary")).to_contain_text("plan started")
    slider.fill("7")
    expect(status).to_have_text("paused")
    expect(page.locator("main button")).to_have_count(0)
    slider.press("End")
    expect(nodes).to_have_class(["node succeeded"] * 3)

    node(page, "approve").click()
    expect(page.locator("#details h2")).to_have_text("approve")
    page.get_by_role("button", name="Fork from here").click()
    expect(page.locator("main > .facts")).to_contain_text(f"{parent} at approve")
    expect(nodes).to_have_class(["node succeeded", "node waiting", "node pending"])
    expect(page.locator("#row-plan")).to_contain_text("kept from the parent")


def test_the_list_follows_the_log_and_filters(page, http):
    expect(page.get_by_text("No runs yet")).to_be_visible()
    start(http, {"a": script()}, "build")
    start(http, {"a": script("false")}, "build")
    start(http, {"a": script("false")}, "lint")
    rows = page.locator("tbody tr")
    expect(rows).to_have_text([re.compile(r"failed\s+lint"), *[re.compile("build")] * 2])

    page.get_by_role("link", name="Failed").click()
    expect(rows).to_have_count(2)
    page.get_by_label("Flow").select_option("build")
    expect(rows).to_have_text([re.compile(r"failed\s+build")])
    page.get_by_role("link", name="Paused").click()
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.go_back()
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="All").click()
    expect(rows).to_have_count(2)
    expect(page.get_by_label("Flow")).to_have_value("build")


def test_the_switcher_leads_to_another_workspace_by_keyboard(page, http):
    http.headers["X-Relay-Workspace"] = other = "other-" + http.headers["X-Relay-Workspace"]
    start(http, {"a": script()}, "elsewhere")
    page.reload()

    page.locator(".menu summary").press("Enter")
    page.get_by_role("link", name=other).press("Enter")

    expect(page.get_by_role("link", name="elsewhere")).to_be_visible()


def test_a_steps_output_shows_as_it_comes_and_the_run_is_cancelled_and_resumed(
    page, http, tmp_path
):
    work = script(f"printf '\\033[31mone\\033[0m\\n'; {until('go')}; echo two; {until('end')}")
    run = start(http, {"work": work}, wait=0, options={"cwd": str(tmp_path)})
    page.goto(f"runs/{run}")

    node(page, "work").click()
    expect(page.locator("#output")).to_have_text("one")
    (tmp_path / "go").touch()
    expect(page.locator("#output")).to_have_text("one two")

    page.get_by_role("button", name="Cancel run").click()
    expect(page.locator("#run-status")).to_have_text("cancelled")
    (tmp_path / "end").touch()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#run-status")).to_have_text("succeeded")
    expect(page.locator("#row-work rect")).to_have_class(["cancelled", "succeeded"])


def test_a_faulty_answer_keeps_what_was_typed_while_the_run_goes_on(page, http, tmp_path):
    questions = [
        {"id": "count", "label": "How many?", "kind": "number"},
        {"id": "why", "label": "Why?", "kind": "multiline"},
        {"id": "parts", "label": "Parts", "kind": "multiselect", "options": ["api", "web"]},
        {"id": "sure", "label": "Sure?", "kind": "confirm", "default": False},
    ]
    ask = {"kind": "ask", "questions": questions, "output": {"handoff": "said"}}
    steps = {"ask": ask, "other": script(until("go"))}
    run = start(http, steps, wait=0, options={"cwd": str(tmp_path)})
    page.goto(f"runs/{run}")

    page.get_by_label("How many?").fill("several")
    page.get_by_label("Why?").fill("\nTwo\nlines")
    page.get_by_label("web").check()
    page.get_by_role("button", name="Answer").click()

    count = page.get_by_label("How many?")
    expect(count).to_have_accessible_description("Give a number.")
    expect(count).to_have_attribute("aria-invalid", "true")
    expect(count).to_have_value("several")
    count.fill("3")
    (tmp_path / "go").touch()
    expect(page.locator("#run-status")).to_have_text("paused")
    expect(count).to_be_focused()
    count.press("Enter")
    expect(page.locator("#run-status")).to_have_text("succeeded")
    said = {"count": 3, "why": "\nTwo\nlines", "parts": ["web"], "sure": False}
    assert ok(http.get(f"/v1/runs/{run}"))["handoffs"]["said"] == said


def test_an_item_of_a_map_has_a_graph_of_its_own(page, http):
    body = {"check": script('echo "item $ITEM"; [ $ITEM != b ]', env={"ITEM": {"from": "item"}})}
    each = {"kind": "map", "over": "input.items", "body": body, "concurrency": 1}
    page.goto(f"runs/{start(http, {'each': each}, input={'items': ['a', 'b']})}")

    node(page, "each").click()
    page.get_by_role("link", name="1: failed").click()

    expect(page.get_by_role("navigation", name="Inside")).to_have_text("sample each[1]")
    expect(node(page, "check")).to_have_class("node failed")
    expect(page.locator("#output")).to_have_text("item b")


def test_markup_in_a_run_shows_as_text(page, http):
    question = {"id": "q", "label": MARKUP, "kind": "select", "options": [MARKUP]}
    printing = script('echo "$TEXT"', env={"TEXT": MARKUP}, output={"artifact": "<i>.html"})
    steps = {
        "print": printing,
        "ask": {"kind": "ask", "depends_on": ["print"], "message": MARKUP, "questions": [question]},
        "end": {"kind": "terminal", "depends_on": ["ask"], "message": MARKUP, "exit_code": 1},
    }
    start(http, steps, MARKUP, input=MARKUP)

    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator("#results pre")).to_have_text(MARKUP)
    expect(page.locator("#ask-ask").get_by_text(MARKUP)).to_have_count(3)
    with page.expect_download() as download:
        page.get_by_role("link", name="<i>.html").click()
    assert download.value.path().read_text() == MARKUP + "\n"
    page.get_by_role("radio").check()
    page.get_by_role("button", name="Answer").click()
    expect(page.locator("#ending")).to_contain_text(MARKUP)
    node(page, "print").click()
    expect(page.locator("#output")).to_have_text(MARKUP)
    expect(page.locator("main :is(img, i)")).to_have_count(0)
