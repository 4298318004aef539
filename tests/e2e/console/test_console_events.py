"""The log and the triggers in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.console import MARKUP, start
from tests.support.events import Publisher, event

pytestmark = pytest.mark.xdist_group("console")


@pytest.fixture
def stack(relay, http):
    return Publisher(relay, http, relay.variables["RELAY_WORKSPACE"])


def test_the_log_is_filtered_and_an_event_from_outside_stays_text(page, http, stack):
    run = start(http, {"gate": {"kind": "wait", "event": "ci.done", "match": {"subject": MARKUP}}})
    page.goto(f"runs/{run}")
    expect(page.locator("#waits")).to_contain_text(f"ci.done with subject={MARKUP}")
    stack.publish([event(MARKUP, source=MARKUP, data=[MARKUP, "\0"]), event(subject=MARKUP)])
    expect(page.locator("#run-status")).to_have_text("succeeded")

    page.get_by_role("link", name=re.compile(r"\d+ events")).click()
    types = page.locator("tbody td:nth-child(3)")
    expect(types.last).to_have_text("relay.run.started")
    expect(page.locator("#connection")).to_have_text("Live")  # Its script has loaded.
    page.get_by_label("Type starts with").fill("relay.step.l")
    expect(types).to_have_text(["relay.step.listening"])

    page.get_by_role("link", name="Events", exact=True).click()
    page.get_by_role("link", name="From outside").click()
    expect(types).to_have_text(["ci.done", MARKUP])
    stack.publish(event("ci.large", data="x" * 100_000))
    page.get_by_role("link", name="ci.large").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download its data").click()
    assert download.value.path().stat().st_size == 100_002
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#opened")).to_contain_text('"data": [ "<img src=x')
    expect(page.locator("main :is(img, i)")).to_have_count(0)


def test_a_trigger_shows_what_it_fired_and_why_it_could_not(page, stack, tmp_path):
    page.goto("triggers")
    expect(page.get_by_text("No triggers")).to_be_visible()
    stack.push(tmp_path)
    stack.add_trigger()
    stack.add_trigger("nightly", cron="0 0 1 1 *", send="user", text=MARKUP)
    stack.publish([event(id=MARKUP, data={}), event(data={"ref": "main"})])

    review = page.locator("#trigger-review")
    expect(review.locator("header")).to_have_text("review 1 fired 1 failed")
    expect(review.locator("tr", has_text=MARKUP)).to_contain_text("data.ref")
    expect(page.locator("#trigger-nightly")).to_contain_text(MARKUP)
    review.get_by_role("link", name="Run").click()
    expect(page.locator("main > .facts")).to_contain_text("Triggerreview")
