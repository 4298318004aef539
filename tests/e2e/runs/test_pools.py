"""`relay up --pool`."""

import psutil

from relay_cli.stack.processes import is_alive
from tests.support.stacks import eventually, pids, scratch_cli, write_flow

LONGEST_NAME = "p" * 62 + "-2"


def test_a_step_waits_until_its_pool_is_served_and_then_runs_there(tmp_path):
    parent = "run=['sh', '-c', 'echo $PPID']"
    flow = write_flow(
        tmp_path / "flow",
        f"'there': step.script({parent}, pool='gpu', output={{'handoff': 'there'}}),"
        f"'here': step.script({parent}, output={{'handoff': 'here'}})",
    )
    with scratch_cli(tmp_path) as cli:
        before = pids(cli.json("up"))
        run_id = cli.json("run", flow, "--detach", cwd=tmp_path)["run_id"]
        eventually(lambda: cli.json("show", run_id)["steps"]["here"]["status"] == "succeeded")
        waiting = cli.json("show", run_id)["steps"]["there"]
        assert (waiting["queued_for"], waiting["attempts"]) == ("gpu", 0)

        after = pids(cli.json("up", "--pool", "gpu", "--pool", LONGEST_NAME))
        assert after.keys() - before.keys() == {"spawner@gpu", f"spawner@{LONGEST_NAME}"}
        assert [name for name in before if before[name] != after[name]] == ["supervisor"]
        ran_in = cli.json("resume", run_id)["handoffs"]
        assert ran_in == {"here": after["spawner"], "there": after["spawner@gpu"]}

        assert pids(cli.json("up")) == after
        assert "--pool takes one name" in cli.refusal("up", "--pool", "a,b", exits=2)
        spawner = psutil.Process(after["spawner@gpu"])
        assert "spawner@gpu" in cli.json("down")["stopped"]
        assert not is_alive(spawner)
