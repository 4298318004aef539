"""How a run's failed, skipped and waiting steps are shown, wherever the run is read."""

import re

import pytest

from tests.support.console import signed_in
from tests.support.relay_http import ok
from tests.support.stacks import eventually, result_of, write_flow

RELEASE = """
    "build": step.map(
        over="input.parts",
        body={"do": step.script(run=["sh", "-c", 'test "$P" != bad && echo 1'],
                                env={"P": {"from": "item"}}, output={"handoff": "made"})},
        output={"handoff": "built"},
        on_fail="report",
    ),
    "docs": step.script(run="true"),
    "report": step.script(run="true"),
    "publish": step.script(run="true", depends_on=["build", "docs"]),
"""
HELD_UP = """
    "first": step.script(run="true", pool="nobody"),
    "second": step.script(run="true"),
    "nap": step.wait(seconds=3600),
"""
TALLY = {
    "steps_failed": 2,
    "steps_skipped": 1,
    "failed_steps": ["build", "build[1].do"],
    "skipped_steps": ["publish"],
}


@pytest.fixture
def http(relay):
    with relay.http() as client:
        client.headers["X-Relay-Workspace"] = relay.variables["RELAY_WORKSPACE"]
        yield client


def words(page):
    return " ".join(re.sub(r"<[^>]*>", "", page.text).split())


def test_failed_and_skipped_steps_are_counted_and_named_everywhere(relay, http, tmp_path):
    flow = write_flow(tmp_path / "flow", RELEASE)
    ran = relay.run("run", flow, "--id", "r", "--input", '{"parts": ["a", "bad", "c"]}')

    assert ran.returncode == 0, ran.stdout
    for printed in (ran.stdout, relay.run("show", "r").stdout):
        assert "2 failed: build, build[1].do\n" in printed
        assert "  build[1].do: It exited with code 1." in printed
        assert "1 skipped because of build: publish\n" in printed
        assert "relay logs r 'build[1].do'\n" in printed
        assert "relay fork r --from build\n" in printed
    result = result_of("r")
    assert (result.failed_steps, result.skipped_steps) == (("build", "build[1].do"), ("publish",))
    assert result.handoffs == {"built": [1, None, 1]}
    assert TALLY.items() <= relay.json("show", "r").items()
    assert TALLY.items() <= ok(http.get("/v1/runs/r")).items()

    [listed] = eventually(lambda: ok(http.get("/v1/runs?status=succeeded"))["runs"])
    assert TALLY.items() <= listed.items()
    in_one_line = "2 failed: build, build[1].do; 1 skipped: publish"
    assert in_one_line in relay.run("runs").stdout
    with signed_in(http) as console:
        assert in_one_line in words(console.get("runs"))
        page = words(console.get("runs/r", params={"step": "publish"}))
    assert "2 failed: build, build[1].do 1 skipped: publish" in page
    assert "Skipped because ofbuild" in page


def test_a_step_that_waits_gives_the_reason_and_the_time(relay, http, tmp_path):
    flow = write_flow(tmp_path / "flow", HELD_UP, fields="parallelism=1")
    steps = relay.json("run", flow, "--id", "r", "--detach")["steps"]
    try:
        shown = relay.run("show", "r").stdout
        with signed_in(http) as console:
            page = words(console.get("runs/r", params={"step": "second"}))
    finally:
        relay.run("cancel", "r")

    moment = r"[\d:\- ]+"
    slot = "a slot (the run's parallelism is 1)"
    assert re.search(f"first waits for a free slot .* pool 'nobody', since {moment}\n", shown)
    assert re.search(f"second waits for {re.escape(slot)}, since {moment}\n", shown)
    assert re.search(f"nap waits for its timer, since {moment}, until {moment}\n", shown)
    reasons = [step["waiting"]["reason"] for step in steps.values()]
    assert reasons == ["spawner", "parallelism", "timer"]
    assert re.search(f"Waits fora slot .*Waits since{moment} UTC", page)


def test_the_results_of_a_map_may_total_more_than_one_handoff_may_take(relay, tmp_path):
    steps = """
        "make": step.map(
            over="input.parts",
            body={"do": step.script(run=["sh", "-c", "head -c 3000000 /dev/zero | tr '\\\\0' x"],
                                    output={"handoff": "made", "schema": str})},
            output={"handoff": "all"},
        ),
        "count": step.script(run=["sh", "-c", 'wc -c < "$RELAY_HANDOFFS_DIR/all.json"'],
                             depends_on=["make"], output={"handoff": "bytes"}),
    """
    flow = write_flow(tmp_path / "flow", steps)

    run = relay.json("run", flow, "--input", '{"parts": [1, 2, 3]}')

    assert run["handoffs"]["bytes"] > 9_000_000
    assert list(map(len, run["handoffs"]["all"])) == [3_000_000] * 3
