"""A flow on the pinned Claude Code and the scripted model, through every service."""

import json
from pathlib import Path

import pytest

from tests.support.agent_clis import clean_environment, fake_model
from tests.support.stacks import CleanCli, write_flow

pytestmark = pytest.mark.full

ONE_CALL_USD = 0.0008
ASK = "'a': step.prompt(prompt='COUNT', output={'handoff': 'count', 'schema': Count})"
COUNT = "class Count(BaseModel):\n    n: int"


@pytest.fixture
def model():
    with fake_model() as model:
        yield model


@pytest.fixture
def cli(relay, model, tmp_path):
    return CleanCli(relay.home, relay.variables | clean_environment(tmp_path, model.url))


def flow(folder, steps=ASK, **settings):
    files = {"settings.json": {"provider": "claude", **settings}}
    return write_flow(folder / "flow", steps, preamble=COUNT, files=files)


def test_a_reply_that_misses_its_schema_is_retried_and_both_calls_are_costed(cli, model, tmp_path):
    model.set_rules(
        [
            {"contains": "was refused", "text": 'Sorry:\n```json\n{"n": 3}\n```'},
            {"contains": "COUNT", "text": '{"n": "three"}'},
        ]
    )
    result = cli.run("run", flow(tmp_path), "--billing", "api", "--json")
    run = json.loads(result.stdout)
    assert (result.returncode, run["handoffs"]) == (0, {"count": {"n": 3}})
    assert "Billing: api" in result.stderr
    assert "'three' is not of type 'integer'" in "".join(model.requests[1]["texts"])
    attempts = [(one["status"], one["cost_usd"]) for one in run["steps"]["a"]["history"]]
    assert attempts == [(s, pytest.approx(ONE_CALL_USD)) for s in ("failed", "succeeded")]
    total = cli.json("cost")["total"]
    assert run["cost_usd"] == total["cost_usd"] == pytest.approx(2 * ONE_CALL_USD)
    assert (total["usage"]["input_tokens"], total["usage"]["output_tokens"]) == (200, 40)


def test_a_key_reaches_claude_from_neither_the_caller_nor_the_flow(cli, model, tmp_path):
    # A login that is looked up as the step starts cannot be probed before the run.
    env = {"ANTHROPIC_API_KEY": "dummy"}
    env["CLAUDE_CODE_OAUTH_TOKEN"] = {"from": "input.token", "required": False}
    steps = f"'a': step.prompt(prompt='Hi', max_retries=2, env={env})"
    result = cli.run("run", flow(tmp_path, steps, billing="api"), "--json")
    run = json.loads(result.stdout)
    assert (result.returncode, run["error"]["code"]) == (3, "AUTHENTICATION")
    assert "not logged in" in run["error"]["message"].lower()
    assert (run["steps"]["a"]["attempts"], model.requests) == (1, [])
    assert "A flow cannot set 'billing'" in result.stderr
    assert "Billing: subscription" in result.stderr


def test_a_missing_login_or_claude_is_found_before_a_run_exists(cli, model, tmp_path):
    folder = flow(tmp_path)
    result = cli.run("run", folder)
    assert (result.returncode, "claude auth login" in result.stderr) == (3, True)
    Path(cli.variables["PATH"], "claude").unlink()
    result = cli.run("run", folder)
    assert (result.returncode, "npm install" in result.stderr) == (6, True)
    assert (cli.json("runs")["runs"], model.requests) == ([], [])


def test_a_dry_run_is_forked_onto_claude_once_that_can_log_in(cli, model, tmp_path):
    steps = "'a': step.prompt(prompt='A'), 'b': step.prompt(prompt='{{input.n}}', depends_on=['a'])"
    folder = write_flow(tmp_path / "flow", steps, files={"replies.json": {"a": "1", "b": "2"}})
    dry = ["--provider", "scripted", "--billing", "api", "--input", '{"n": "OLD"}']
    cli.json("run", folder, *dry, "--id", "dry")
    fork = ["fork", "dry", "--from", "b", "--provider", "claude", "--input", '{"n": "NEW"}']
    refused = cli.run(*fork, "--env", "ANTHROPIC_API_KEY=", "--json")
    assert (refused.returncode, "run_id" in json.loads(refused.stdout)) == (3, False)
    forked = cli.run(*fork)
    assert (forked.returncode, "keeps were scripted" in forked.stderr) == (0, True)
    [request] = model.requests
    assert "NEW" in request["texts"]


def test_claude_calls_a_subagent_that_an_earlier_step_planned(cli, model, tmp_path):
    call = {"description": "d", "prompt": "SUBTASK", "subagent_type": "reviewer"}
    model.set_rules(
        [
            {"contains": "PLAN", "text": '[{"name": "reviewer", "extends": "base"}]'},
            {"contains": "DELEGATE", "tool": "Agent", "arguments": call},
        ]
    )
    steps = (
        "'a': step.prompt(prompt='PLAN', output={'handoff': 'team'}), "
        "'b': step.prompt(prompt='DELEGATE', agents='handoff.team', depends_on=['a'])"
    )
    folder = Path(flow(tmp_path, steps))
    (folder / ".claude/agents").mkdir(parents=True)
    (folder / ".claude/agents/base.md").write_text("---\ntools: Read\n---\nITS-VOICE")
    run = cli.json("run", folder, "--billing", "api")
    [sent] = [r for r in model.requests if "ITS-VOICE" in json.dumps(r["body"]["system"])]
    assert sent["tools"] == ["Read"]
    assert run["cost_usd"] == pytest.approx(ONE_CALL_USD * len(model.requests))
    assert "[reviewer] ok" in cli.run("logs", run["run_id"], "b").stdout


def test_a_spent_budget_is_exit_7(cli, model, tmp_path):
    steps = "'a': step.prompt(prompt='Hi'), 'b': step.prompt(prompt='Hi', depends_on=['a'])"
    budget = ["--billing", "api", "--max-budget-usd", ONE_CALL_USD / 2]
    run = cli.json("run", flow(tmp_path, steps), *budget, exits=7)
    assert (run["cost_usd"], len(model.requests)) == (pytest.approx(ONE_CALL_USD), 1)


def test_a_rate_limit_that_outlasts_the_wait_is_exit_8(cli, model, tmp_path):
    model.set_rules([{"status": 429, "headers": {"retry-after": "30"}}])
    run = cli.json("run", flow(tmp_path, max_rate_limit_wait=1), "--billing", "api", exits=8)
    assert run["error"]["code"] == "RATE_LIMIT"
