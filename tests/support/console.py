"""The console of a real stack, in Chromium or over plain HTTP."""

import html
import re
import shutil
from contextlib import contextmanager

import httpx2
from playwright.sync_api import sync_playwright

from tests.support.relay_http import ok
from tests.support.tiers import require_full

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;</textarea></pre><i>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    require_full("Chromium")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "The console's tests need `chromium` on PATH. `make test-full` installs it."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def new_link(http):
    return ok(http.post("/v1/console-links"))["url"]


@contextmanager
def signed_in(http):
    """A client with the cookie and no token. Its paths start at the workspace."""
    base = http.base_url.join(f"/ui/{http.headers['X-Relay-Workspace']}/")
    with httpx2.Client(base_url=base, trust_env=False, timeout=60) as client:
        assert client.get(new_link(http)).status_code == 303
        yield client


def hidden_fields(page, form_id):
    form = re.search(f'<form method="post" id="{re.escape(form_id)}".*?</form>', page.text, re.S)
    assert form, page.text
    fields = re.findall(r'<input type="hidden" name="(.*?)" value="(.*?)">', form[0])
    return {name: html.unescape(value) for name, value in fields}


def script(text="true", **fields):
    return {"kind": "script", "run": ["sh", "-c", text], **fields}


def start(http, steps, name="sample", wait=50, **request):
    """The id of a new run, by default once it has ended or paused."""
    flow = {"name": name, "version": "1", "steps": steps}
    return ok(http.post(f"/v1/runs?wait={wait}", json={"flow": flow, **request}))["run_id"]
