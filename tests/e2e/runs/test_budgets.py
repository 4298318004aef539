"""A run's budget on the services, with a stand-in for a vendor's CLI."""

import pytest

from tests.support.stacks import CleanCli, write_flow
from tests.support.stalling_claude import CALL_USD, stalling_claude


def test_four_steps_at_once_are_stopped_at_the_report_that_passes_the_budget(relay, tmp_path):
    steps = "name: step.prompt(prompt='Go.', timeout=45) for name in 'abcd'"
    cli = CleanCli(relay.home, relay.variables | stalling_claude(tmp_path / "bin"))
    options = ["--provider", "claude", "--billing", "api", "--max-budget-usd", 0.02]
    run = cli.json("run", write_flow(tmp_path / "flow", steps), *options, exits=7)
    assert (run["cost_usd"], run["error"]["reason"]) == (pytest.approx(4 * CALL_USD), "run")
    errors = [attempt["error"] for step in run["steps"].values() for attempt in step["history"]]
    assert [error["code"] for error in errors] == ["BUDGET"] * 4
