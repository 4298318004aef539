"""What `env=` gives an in-process run lasts through its resumes and forks, in any process."""

import pytest

from relay import InvalidRequest, create_orchestrator, step
from tests.support.stacks import flow_of, sh

GIVEN = {"TARGET": "marked-staging"}
TELL = 'echo "\\"$TARGET $MORE\\""'
GATE = step.ask(questions=[{"id": "go", "label": "Go?", "kind": "confirm"}])


@pytest.fixture
def new_orchestrator(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TARGET", "the shell's")
    monkeypatch.chdir(tmp_path)
    return lambda: create_orchestrator(run_dir=tmp_path / "runs")


async def test_a_resume_leaves_a_paused_run_its_environment(new_orchestrator):
    relay = new_orchestrator()
    flow = flow_of(gate=GATE, tell=sh(TELL, depends_on=["gate"], output={"handoff": "told"}))
    await relay.run(flow, run_id="r", env=GIVEN)
    assert (await relay.resume("r")).status == "paused"
    assert (await relay.answer("r", {"go": True})).handoffs["told"] == "marked-staging "


async def test_values_outlast_the_process_and_are_encrypted(new_orchestrator, tmp_path):
    flow = flow_of(tell=sh(f'test -n "$MORE" && {TELL}', output={"handoff": "told"}))
    assert (await new_orchestrator().run(flow, run_id="r", env=GIVEN)).status == "failed"
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if b"marked-staging" in file.read_bytes()]
    resumed = await new_orchestrator().resume("r", env={"MORE": "1"})
    assert resumed.handoffs == {"told": "marked-staging 1"}
    fork = await new_orchestrator().fork("r", "tell", env={"TARGET": "live"})
    assert (fork.handoffs, fork.env_names) == ({"told": "live 1"}, ("MORE", "TARGET"))


async def test_without_its_key_a_resume_asks_for_the_values(new_orchestrator, tmp_path):
    await new_orchestrator().run(flow_of(a=sh('test "$TARGET" = new')), run_id="r", env=GIVEN)
    (tmp_path / "home/run-dir.key").unlink()
    with pytest.raises(InvalidRequest, match="--env TARGET=VALUE"):
        await new_orchestrator().resume("r")
    assert (await new_orchestrator().resume("r", env={"TARGET": "new"})).status == "succeeded"


async def test_a_home_that_cannot_be_written_stops_no_run(new_orchestrator, tmp_path):
    (tmp_path / "home").touch()
    flow = flow_of(tell=sh(TELL, output={"handoff": "told"}))
    assert (await new_orchestrator().run(flow, env=GIVEN)).handoffs == {"told": "marked-staging "}
