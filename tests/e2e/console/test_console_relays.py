"""Relays in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP
from tests.support.planrelay import MODERATOR, OWNER, SETUP, A, B, contract, interface, task
from tests.support.relay_http import Hosted, ok

pytestmark = pytest.mark.xdist_group("console")

OBJECTIVE, ROUNDS = "What should the agents agree on?", "Rounds before the discussion closes"
HEADINGS = {A: "Agent A", B: "Agent B", MODERATOR: "Moderator"}


class FromThePage(Hosted):
    """The Relay that the browser shows, with the codes that its owner would paste."""

    def __init__(self, http, page):
        expect(page.locator("#relay-status")).to_have_text("setup")
        self.http, self.tokens, self.id = http, {}, page.url.rpartition("/")[2]
        self.created = {"invitations": {}}
        for text in page.locator("#seats pre").all():
            seat = text.get_attribute("id").removeprefix("instructions-")
            code = re.search(r"invite\.[\w.-]+\w", text.inner_text())[0]
            self.created["invitations"][seat] = {"code": code}


def field(page, seat, label):
    return page.get_by_role("group", name=HEADINGS[seat]).get_by_label(label, exact=True)


def fill_in(page):
    page.get_by_label("Task", exact=True).fill(SETUP["title"])
    page.get_by_label(OBJECTIVE).fill(SETUP["objective"])
    for seat in (A, B):
        field(page, seat, "Name").fill(SETUP[seat]["name"])
        field(page, seat, "Repository it works in").fill(SETUP[seat]["repo"])


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).first.click()


def test_a_relay_is_created_and_followed_until_it_is_agreed(page, http):
    page.get_by_role("link", name="Relays").click()
    page.get_by_role("link", name="New Relay").click()
    fill_in(page)
    expect(page.get_by_label(ROUNDS)).to_be_hidden()
    page.get_by_text("Options").click()
    expect(page.get_by_label(ROUNDS)).to_have_value("5")
    expect(page.get_by_label("Questions an agent may ask per turn")).to_have_value("2")
    expect(page.get_by_label("Questions they must settle")).to_be_empty()
    expect(page.get_by_label("Guardrails")).to_have_value(re.compile("only read"))
    field(page, A, "Client").fill("Claude Code")
    page.get_by_label("Add a technical moderator").check()
    field(page, MODERATOR, "Name").fill("Architect")
    press(page, "Create Relay")

    hosted, status = FromThePage(http, page), page.locator("#relay-status")
    expect(page.locator("#instructions-agent_a")).to_contain_text("add this to .mcp.json")
    hosted.join()
    assert set(hosted.tokens) == {A, B, MODERATOR}
    expect(status).to_have_text("discussing")
    ok(hosted.say(A, 1, questions=["A cursor?"]))
    expect(page.locator("#turn-1")).to_contain_text("Q1, open A cursor?")
    ok(hosted.say(B, 2, answers=[{"question_id": "Q1", "text": "Yes."}], converged=True))
    ok(hosted.say(A, 3, converged=True))
    expect(page.locator(".round")).to_have_text(["Round 1: Discover", "Round 2: Contract"])
    expect(status).to_have_text("drafting")

    first = ok(hosted.call(A, "PUT", "contract", contract(summary="A first try.")))["hash"]
    review = {"hash": first, "accept": False, "objections": ["Too vague."]}
    ok(hosted.call(B, "POST", "contract/review", review))
    hosted.agree()
    expect(status).to_have_text("agreed")
    expect(page.locator("#coverage")).to_have_text(f"R1 {SETUP['objective']} D1")
    page.locator("#flag-implement").get_by_role("button", name="Allow").click()
    expect(page.locator("#flag-implement .status")).to_have_text("allowed")
    assert hosted.view["authorizations"] == {"implement": True, "publish": False, "deploy": False}
    press(page, "Withdraw")
    assert not hosted.view["authorizations"]["implement"]
    page.get_by_role("link", name="Revision 1, rejected").click()
    expect(page.locator("#contract")).to_contain_text("Too vague.")

    page.goto("relays/new")
    expect(field(page, B, "Repository it works in")).to_have_value("shop-web")
    page.get_by_text("Options").click()
    expect(field(page, A, "Client")).to_have_value("Claude Code")
    expect(page.get_by_label("Task", exact=True)).to_be_empty()


def test_a_form_with_faults_keeps_what_was_typed_and_marks_each_field(page, http):
    page.goto("relays/new")
    fill_in(page)
    page.get_by_label("Task", exact=True).fill("é" * 201)
    page.get_by_label(OBJECTIVE).fill(MARKUP)
    field(page, B, "Name").fill("  ")
    page.get_by_text("Options").click()
    page.get_by_label(ROUNDS).fill("51")
    press(page, "Create Relay")

    marked = page.locator("[aria-invalid]")
    assert [one.input_value() for one in marked.all()] == ["é" * 201, "  ", "51"]
    expect(marked.first).to_be_focused()
    expect(marked.first).to_have_accessible_description(re.compile("201 characters, over the"))
    expect(marked.last).to_be_visible()
    expect(page.get_by_label(OBJECTIVE)).to_have_value(MARKUP)
    assert ok(http.get("/v1/relays", headers={"Relay-Position": "latest"}))["relays"] == []

    for one, text in zip(marked.all(), ["é" * 200, "Web", "50"], strict=True):
        one.fill(text)
    with page.expect_navigation():
        marked.first.press("Enter")
    assert FromThePage(http, page).view["round_limit"] == 50


def test_starting_points_templates_and_presets_fill_the_form(page):
    page.goto("relays/new")
    fill_in(page)
    page.get_by_label("Start from").select_option("A sign-in flow")
    expect(page.get_by_label("Task", exact=True)).to_have_value("Build sign-in")
    press(page, "Save as a preset")
    page.get_by_text("Save this setup as a template").click()
    page.get_by_label("Template name").fill(MARKUP)
    page.get_by_label("Template name").press("Enter")
    expect(page.locator("main").get_by_role("status")).to_contain_text(MARKUP)

    page.goto("relays/new")
    page.get_by_label("Start from").select_option(MARKUP)
    expect(page.get_by_label("Questions they must settle")).to_have_value(re.compile("redirects"))
    expect(field(page, B, "Name")).to_have_value("Web")
    field(page, B, "Fill from a preset").select_option("Backend")
    expect(field(page, B, "Repository it works in")).to_have_value("shop-api")


def test_the_starter_plan_hides_what_it_lacks_and_a_notice_replaces_the_form(page, http):
    ok(http.put("/v1/workspace", json={"plan": "starter", "allowance": 1}))
    page.goto("relays/new")
    expect(page.get_by_text(re.compile("moderator|template|preset", re.I))).to_have_count(0)
    fill_in(page)
    press(page, "Create Relay")

    page.goto("relays/new")

    expect(page.locator("main form")).to_have_count(0)
    expect(page.locator("#allowance")).to_contain_text("allowance is used up")
    page.get_by_role("link", name="existing Relays").click()
    expect(page.get_by_role("link", name=SETUP["title"])).to_be_visible()


def test_the_owner_raises_a_concern_adds_rounds_invites_again_and_cancels(page, http):
    hosted = Hosted(http, round_limit=1).join().converge()
    page.goto(f"relays/{hosted.id}")

    page.get_by_label("Tell both agents").fill("What of old clients?")
    press(page, "Raise a concern")
    hosted.agree()
    assert hosted.view["status"] == "drafting"
    press(page, "Clear")
    expect(page.locator("#relay-status")).to_have_text("agreed")
    press(page, "Add rounds")
    expect(page.locator("#relay-status")).to_have_text("discussing")
    press(page, "New invitation")
    expect(page.locator("#instructions-agent_a")).to_be_visible()
    assert hosted.say(A, 3).status_code == 401
    press(page, "Cancel Relay")
    expect(page.locator("#relay-status")).to_have_text("cancelled")


def test_markup_in_a_relay_shows_as_text(page, http):
    agent = {"name": MARKUP, "repo": MARKUP, "client": MARKUP}
    texts = dict.fromkeys(("title", "objective", "questions_to_settle", "guardrails"), MARKUP)
    hosted = Hosted(http, agent_a=agent, **texts).join()
    ok(hosted.say(A, 1, MARKUP, questions=[MARKUP]))
    ok(hosted.say(B, 2, answers=[{"question_id": "Q1", "text": MARKUP}], converged=True))
    ok(hosted.say(A, 3, converged=True))
    ok(hosted.call(OWNER, "POST", "notes", {"text": MARKUP}))
    ok(hosted.call(OWNER, "POST", "concerns", {"text": MARKUP}))
    draft = contract(
        summary=MARKUP,
        decisions=[{"id": MARKUP, "text": MARKUP, "rationale": MARKUP}],
        interfaces=[interface({"title": MARKUP}, MARKUP) | {"description": MARKUP}],
        tasks=[task("T1", repo=MARKUP, title=MARKUP, acceptance=[MARKUP])],
        risks=[MARKUP],
        coverage={"R1": [MARKUP], "R2": ["T1"]},
    )
    hash = ok(hosted.call(A, "PUT", "contract", draft))["hash"]
    ok(
        hosted.call(
            B, "POST", "contract/review", {"hash": hash, "accept": False, "objections": [MARKUP]}
        )
    )

    page.goto("relays")
    page.get_by_role("link", name=MARKUP).click()

    expect(page).to_have_title(f"{MARKUP} (drafting) · Relay")
    for part in ("contract", "transcript", "concerns", "task", "seats"):
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    expect(page.locator("main :is(img, i)")).to_have_count(0)
