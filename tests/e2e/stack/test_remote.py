"""The CLI and the SDK against `RELAY_URL`, from a folder and a home that the stack never sees."""

import shutil
from pathlib import Path

import pytest

from relay import AgentRelay
from relay.home import Home
from relay_cli.stack.layout import StackLayout
from relay_proto.errors import InvalidRequest
from tests.support.bots import HARNESSES, ready_bot, shows
from tests.support.stacks import Cli, write_flow

STEPS = """
    'read': step.script(
        run=['sh', '-c', 'echo Reading. >&2; cat "$RELAY_FLOW_DIR/note.txt"'],
        output={'artifact': 'note.txt'},
    ),
    'where': step.script(
        run=['sh', '-c', 'echo "\\\\"$PWD\\\\""'], depends_on=['read'], output={'handoff': 'where'}
    ),
"""


@pytest.fixture
def remote(relay, tmp_path, monkeypatch):
    endpoint = relay.home.endpoint()
    variables = {"RELAY_URL": endpoint.url, "RELAY_TOKEN": endpoint.token, "no_proxy": "127.0.0.1"}
    for name, value in (variables | {"RELAY_HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    yield Cli(Home(tmp_path / "home"), relay.variables | variables)
    assert not (tmp_path / "home" / "stack").exists()


@pytest.fixture
def flow(tmp_path):
    return write_flow(tmp_path / "flow", STEPS, files={"note.txt": "From the caller."})


def is_fresh(relay, folder):
    return Path(folder).parent == StackLayout(relay.home).work / "folders"


def test_a_run_gets_a_fresh_folder_and_all_else_goes_through_the_gateway(relay, remote, flow):
    run = remote.json("run", flow)
    remote.json("push", flow)
    shutil.rmtree(flow)

    assert run["cwd"] is None
    assert is_fresh(relay, run["handoffs"]["where"])
    artifact = Path(run["artifacts"]["note.txt"])
    assert artifact.is_relative_to(remote.home.path)
    assert artifact.read_text() == "From the caller."
    assert "Reading." in remote.run("logs", run["run_id"]).stdout

    fork = remote.json("fork", run["run_id"], "--from", "read")
    assert fork["handoffs"] == run["handoffs"]
    with relay.http() as http:
        http.headers["X-Relay-Workspace"] = run["workspace"]
        pushed = http.post("/v1/runs?wait=50", json={"flow": "sample"}).json()["result"]
    assert is_fresh(relay, pushed["handoffs"]["where"])


def test_a_cwd_is_the_spawners(remote, flow, tmp_path):
    (there := tmp_path.resolve() / "there").mkdir()
    assert remote.json("run", flow, "--cwd", there)["handoffs"]["where"] == str(there)

    there.rmdir()
    message = remote.json("run", flow, "--cwd", there, exits=1)["error"]["message"]
    assert f"Cannot enter the working directory {there}" in message
    assert "on the spawner's host" in message
    assert "Name it with --cwd" in remote.refusal("run", flow, "--worktree", exits=2)


async def test_an_agent_gets_a_fresh_folder_or_one_that_the_spawner_has(relay, remote, tmp_path):
    async with AgentRelay(harnesses=HARNESSES) as team:
        bot = await ready_bot(team)
        await bot.send("Hello.")
        await shows(bot, "Heard.")
        assert is_fresh(relay, bot.view.cwd)

        with pytest.raises(InvalidRequest, match="The spawner has no folder"):
            await ready_bot(team, "Lost", cwd=tmp_path / "absent")
        with pytest.raises(InvalidRequest, match="A worktree needs a repository"):
            await ready_bot(team, "Rootless", worktree=True)
