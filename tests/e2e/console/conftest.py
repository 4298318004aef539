import pytest
from playwright.sync_api import expect

from tests.support.console import chromium, new_link, signed_in

PATIENCE_MS = 30_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
def http(relay):
    with relay.http() as client:
        client.headers["X-Relay-Workspace"] = relay.variables["RELAY_WORKSPACE"]
        yield client


@pytest.fixture
def console(http):
    with signed_in(http) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    """It runs an event loop in this thread, so it must end before other tests begin."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, http):
    """Signed in. The test fails on an error in a script, or anything that the CSP blocks."""
    complaints = []

    def hear(message):
        is_a_refused_form = "status of 4" in message.text and "/-/" not in message.location["url"]
        if message.type in ("error", "warning") and not is_a_refused_form:
            complaints.append(message.text)

    def answer(dialog):
        complaints.extend([dialog.message] * (dialog.type != "confirm"))
        dialog.accept()

    workspace = http.base_url.join(f"/ui/{http.headers['X-Relay-Workspace']}/")
    with browser.new_context(base_url=str(workspace)) as context:
        page = context.new_page()
        page.on("console", hear)
        page.on("pageerror", complaints.append)
        page.on("dialog", answer)
        page.set_default_timeout(PATIENCE_MS)
        page.goto(new_link(http))
        yield page
    assert complaints == []
