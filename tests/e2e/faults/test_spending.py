"""What steps have spent, across spawners and across the death of one."""

import json

import pytest

from tests.support.faults import SLOTS_OF_A_RUN
from tests.support.stacks import CleanCli, eventually, write_flow
from tests.support.stalling_claude import CALL_USD, stalling_claude

CLAUDE = ["--provider", "claude", "--billing", "api"]


@pytest.fixture
def cli(rig, tmp_path):
    return CleanCli(rig.cli.home, rig.cli.variables | stalling_claude(tmp_path / "bin"))


def logged(rig, run_id, kind):
    query = f"select array_agg(data) from events where stream like 'run/{run_id}/%'"
    return [json.loads(data) for data in rig.cli.sql(f"{query} and type = 'relay.{kind}'") or ()]


def test_a_budget_stops_the_steps_of_every_spawner(rig, cli, tmp_path):
    count = SLOTS_OF_A_RUN * rig.replicas
    steps = f"f's{{n}}': step.prompt(prompt='Go.', timeout=60) for n in range({count})"
    options = ["--max-budget-usd", (count - 0.5) * CALL_USD, "--parallelism", count]
    run = cli.json(
        "run", write_flow(tmp_path / "flow", steps), *CLAUDE, *options, exits=7, cwd=tmp_path
    )
    assert run["cost_usd"] == pytest.approx(count * CALL_USD)
    assert {step["error"]["code"] for step in run["steps"].values()} == {"BUDGET"}
    nodes = {started["node"] for started in logged(rig, run["run_id"], "attempt.started")}
    assert len(nodes) == rig.replicas


@pytest.mark.full
def test_an_attempt_is_counted_while_its_spawner_stays_dead(rig, cli, tmp_path):
    flow = write_flow(tmp_path / "flow", "'a': step.prompt(prompt='Go.', timeout=60)")
    options = ["--max-budget-usd", 1.5 * CALL_USD, "--detach"]
    run_id = cli.json("run", flow, *CLAUDE, *options, cwd=tmp_path)["run_id"]
    eventually(lambda: cli.json("show", run_id)["cost_usd"], seconds=30)
    with rig.without(*rig.every("spawner")):
        [lost] = eventually(lambda: logged(rig, run_id, "attempt.lost"))
    assert lost["spend"][0]["cost_usd"] == pytest.approx(CALL_USD)
    run = cli.json("resume", run_id, exits=7)
    assert run["cost_usd"] == pytest.approx(2 * CALL_USD)
