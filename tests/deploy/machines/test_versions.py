"""The versions that docs/operations/tested.md names."""

import psutil
import pytest

from relay_cli.stack.binaries import program_version
from tests.deploy.tools import output_of
from tests.support.stacks import eventually, pids

ECHO = "printf 'ready> '; while read -r line; do printf 'Heard %s\\nready> ' \"$line\"; done"


@pytest.mark.parametrize(
    ("python", "debian", "nats"), [("3.13", "trixie", (2, 10)), ("3.14", "sid", (2, 15))]
)
def test_a_user_runs_a_flow_and_an_agent_and_restarts(machine, python, debian, nats):
    with machine(python, debian) as user:
        running = {name: psutil.Process(pid) for name, pid in pids(user.json("up")).items()}
        assert 0 not in {process.uids().real for process in running.values()}
        assert output_of(running["spawner"].cmdline()[0], "-V").startswith(f"Python {python}.")
        assert user.sql("show server_version").startswith("18.")
        found = program_version(running["nats"].cmdline()[0])[:2]
        assert found == nats or (debian == "sid" and found > nats)  # Debian's unstable moves on.

        run = user.json("demo", "--yes")
        assert run["status"] == "succeeded"

        assert user.run("spawn", "sh", "--name", "Echo", "--", "-c", ECHO).returncode == 0
        user.json("send", "Echo", "Hello.")
        eventually(lambda: "Heard" in user.run("screen", "Echo").stdout)
        user.json("release", "Echo")

        assert user.json("up", "--restart")["cut"] == []
        assert user.json("show", run["run_id"])["handoffs"] == run["handoffs"]
        assert user.json("replay", "--check")["differences"] == []
