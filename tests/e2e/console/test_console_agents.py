"""Agents and messages in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.bots import HARNESSES, login_of
from tests.support.console import MARKUP
from tests.support.relay_http import ok

pytestmark = pytest.mark.xdist_group("console")


@pytest.fixture
def spawn(http, tmp_path):
    def spawn(name, parent=None):
        request, headers = {"cwd": str(tmp_path), "harnesses": HARNESSES}, {}
        if parent:
            request, headers = {}, {"Authorization": f"Bearer {login_of(parent)['RELAY_TOKEN']}"}
        ok(http.post("/v1/agents", json={"cli": "bot", "name": name, **request}, headers=headers))
        assert ok(http.get(f"/v1/agents/{name}?until=ready&wait=50"))["reached"]

    yield spawn
    for agent in ok(http.get("/v1/agents", headers={"Relay-Position": "latest"}))["agents"]:
        http.delete(f"/v1/agents/{agent['id']}")


def send(page, text, label="Message"):
    page.get_by_role("textbox", name=label).fill(text)
    with page.expect_navigation():
        page.get_by_role("button", name="Send", exact=True).click()


def test_an_agent_is_watched_messaged_unblocked_and_released(page, spawn):
    page.goto("agents")
    expect(page.get_by_text("No agent is live")).to_be_visible()
    spawn("Lead")
    spawn("Helper", parent="Lead")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["Lead", "└ Helper"])

    page.get_by_role("link", name="Helper").click()
    screen, status = page.locator("#screen"), page.locator("#agent-status")
    expect(page.locator(".facts")).to_contain_text("Spawned byLead")
    expect(screen).to_contain_text("ready>")
    send(page, MARKUP)
    expect(screen).to_contain_text("Heard.")
    expect(screen).to_contain_text("<img src=x")
    expect(page.locator("#messages .prose")).to_have_text(MARKUP)
    expect(page.locator("#messages .deliveries")).to_have_text("Helper: confirmed")
    expect(page.locator("#turns")).to_contain_text("<img src=x")
    expect(page.locator("main :is(img, i)")).to_have_count(0)

    send(page, "Show a dialog")
    expect(status).to_have_text("blocked")
    expect(screen).to_contain_text("Allow it?")
    page.get_by_label("Type at its terminal").fill("yes")
    page.get_by_role("button", name="Enter").click()
    expect(status).to_have_text("idle")

    page.get_by_role("button", name="Release").click()
    expect(status).to_have_text("released")


def test_channels_threads_and_dead_letters(page, http):
    def admit(name):
        ok(http.post("/v1/agents/guests", json={"cli": "any", "name": name}))

    admit("Guest")
    page.goto("messages")
    page.get_by_label("To", exact=True).fill("Gest")
    send(page, MARKUP)
    expect(page.get_by_label("To", exact=True)).to_have_accessible_description(re.compile("Guest"))
    expect(page.get_by_role("textbox", name="Message")).to_have_value(MARKUP)

    page.get_by_role("navigation", name="Channels").get_by_text("#general").click()
    expect(page.get_by_label("To", exact=True)).to_have_value("#general")
    send(page, MARKUP)
    expect(page.locator(".deliveries")).to_have_text("Guest: queued")
    page.get_by_role("link", name="Reply").click()
    send(page, "In the thread", "Reply")
    expect(page.locator(".message .prose")).to_have_text([MARKUP, "In the thread"])

    page.get_by_role("link", name="Dead letters").click()
    expect(page.get_by_text("No dead letters")).to_be_visible()
    ok(http.delete("/v1/agents/Guest"))
    expect(page.get_by_role("button", name="Send again")).to_have_count(2)
    admit("Guest")
    page.get_by_role("button", name="Send again").first.click()
    expect(page.get_by_role("button", name="Send again")).to_have_count(1)


def test_older_messages_are_a_page_further_and_can_be_searched(page, http):
    ok(http.put("/v1/people/Reader"))
    for number in range(32):
        ok(http.post("/v1/messages", json={"to": "Reader", "text": f"Note {number}."}))
    page.goto("messages")
    texts = page.locator(".message .prose")
    expect(texts.first).to_have_text("Note 31.")

    page.get_by_role("link", name="Older").click()
    expect(texts).to_have_text(["Note 1.", "Note 0."])
    page.get_by_role("searchbox").press_sequentially("note 17")
    expect(texts).to_have_text(["Note 17."])


def test_a_late_redraw_does_not_undo_what_was_typed_meanwhile(page, http):
    ok(http.put("/v1/people/Reader"))
    for text in ("apple pie", "apple tart", "pear"):
        ok(http.post("/v1/messages", json={"to": "Reader", "text": text}))
    page.goto("messages")
    texts = page.locator(".message .prose")
    search = page.get_by_role("searchbox")
    expect(texts).to_have_count(3)

    def type_more_before_the_answer(route):
        search.fill("apple pie")
        route.continue_()

    page.route(re.compile("search=apple$"), type_more_before_the_answer)
    page.route(re.compile("search=apple.pie$"), lambda route: None)  # This is never answered.
    search.fill("apple")

    expect(texts).to_have_text(["apple tart", "apple pie"])
    expect(search).to_have_value("apple pie")
