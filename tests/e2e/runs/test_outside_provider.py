"""A provider that another package brings, through the `relay.providers` entry point."""

from pathlib import Path

import pytest

from tests.support.packages import install_outside_provider
from tests.support.stacks import pids, scratch_cli, write_flow


@pytest.mark.full
def test_a_provider_that_is_installed_beside_a_running_stack_runs_a_flow(tmp_path):
    (site := tmp_path / "site").mkdir()
    flow = write_flow(
        tmp_path / "flow",
        "'say': step.prompt(prompt='hello', output={'artifact': 'said.txt'})",
        files={"replies.json": {"say": "scripted"}},
    )
    with scratch_cli(tmp_path, PYTHONPATH=str(site)) as cli:
        # By this the spawner has already listed the providers.
        cli.json("run", flow, "--provider", "scripted", cwd=tmp_path)
        before = cli.json("status")
        refusal = cli.refusal("run", flow, "--provider", "shout", exits=6)
        assert "no provider 'shout'" in refusal

        install_outside_provider(site)
        run = cli.json("run", flow, "--provider", "shout", cwd=tmp_path)
        assert (run["status"], run["cost_usd"]) == ("succeeded", 0.25)
        assert Path(run["artifacts"]["said.txt"]).read_text() == "HELLO"
        assert pids(cli.json("status")) == pids(before)
