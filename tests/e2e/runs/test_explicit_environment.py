"""What `--env` gives a run lasts through its resumes and forks."""

import pytest
from pydantic import SecretStr

from relay_cli.stack.state import Stack
from relay_platform.postgres.vault import Vault
from tests.support.relay_http import ok
from tests.support.stacks import write_flow

STEPS = """
    'tell': step.script(
        run=['sh', '-c', 'test -e ready && echo "[\\\\"$TARGET\\\\", \\\\"$OTHER\\\\"]"'],
        output={'handoff': 'told'},
    ),
"""
ASKS_FIRST = """
    'gate': step.ask(questions=[{'id': 'go', 'label': 'Go?', 'kind': 'confirm'}]),
    'check': step.script(
        run=['sh', '-c', 'test "$TARGET" = again'], depends_on=['gate'], on_fail='continue'
    ),
"""


@pytest.fixture
def flow(tmp_path):
    return write_flow(tmp_path / "flow", STEPS)


def told(run):
    return run["handoffs"]["told"]


def kept_rows(relay):
    workspace = relay.variables["RELAY_WORKSPACE"]
    return relay.sql(f"SELECT count(*) FROM kept_secrets WHERE stream LIKE '%/{workspace}'")


def test_explicit_values_last_until_the_run_is_pruned_and_the_shells_do_not(relay, flow, tmp_path):
    relay.json("run", flow, "--id", "r", "--env", "TARGET=staging", exits=1, OTHER="first shell")
    relay.json("run", flow, "--id", "r", "--env", "TARGET=too late", exits=1)
    (tmp_path / "ready").touch()
    assert told(relay.json("resume", "r", TARGET="the shell's")) == ["staging", ""]
    fork = relay.json("fork", "r", "--from", "tell", "--id", "f", "--env", "OTHER=more")
    assert (told(fork), fork["env_names"]) == (["staging", "more"], ["OTHER", "TARGET"])
    replaced = relay.json("fork", "f", "--from", "tell", "--env", "TARGET=live")
    assert told(replaced) == ["live", "more"]
    with relay.http() as http:
        headers = {"X-Relay-Workspace": fork["workspace"]}
        ok(http.post("/v1/runs/f/fork", json={"from": "tell", "id": "h"}, headers=headers))
    assert told(relay.json("resume", "h")) == ["staging", "more"]
    assert kept_rows(relay) >= 4
    relay.json("prune", "--older-than", "0s", "--yes")
    assert kept_rows(relay) == 0


def test_a_fork_has_its_pushs_values_over_the_shells_after_its_parent_is_pruned(
    relay, flow, tmp_path
):
    (tmp_path / "ready").touch()
    relay.json("push", flow, "--cwd", tmp_path, "--env", "TARGET=pushed")
    with relay.http() as http:
        headers = {"X-Relay-Workspace": relay.variables["RELAY_WORKSPACE"]}
        ok(http.post("/v1/runs?wait=50", json={"flow": "sample", "id": "r"}, headers=headers))
    paused = write_flow(tmp_path / "asking", ASKS_FIRST)
    relay.json("fork", "r", "--from", "gate", "--flow", paused, "--id", "f", exits=75)
    assert relay.json("prune", "--older-than", "0s", "--yes")["runs"] == 1
    fork = relay.json("fork", "f", "--from", "tell", "--flow", flow, TARGET="the shell's")
    assert told(fork) == ["pushed", ""]


def test_an_imported_run_does_not_go_on_without_its_values(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", ASKS_FIRST)
    relay.json("run", flow, "--id", "r", "--env", "TARGET=staging", exits=75)
    relay.json("export", "all.gz")
    copy = {"RELAY_WORKSPACE": f"{relay.variables['RELAY_WORKSPACE']}-copy"}
    relay.json("import", "all.gz", **copy)
    failed = relay.json("answer", "r", "--answers", '{"go": true}', exits=1, **copy)
    assert "--env TARGET=VALUE" in failed["error"]["message"]
    assert "--env TARGET=VALUE" in relay.refusal("resume", "r", exits=2, TARGET="other", **copy)
    resumed = relay.json("resume", "r", "--env", "TARGET=again", **copy)
    assert resumed["steps"]["check"]["status"] == "succeeded"


def test_a_resume_or_a_fork_with_no_shell_keeps_the_environment_that_the_run_had(
    relay, flow, tmp_path
):
    """The console sends these requests."""
    failed = relay.json("run", flow, "--id", "r", exits=1, TARGET="first", OTHER="first")
    relay.json("resume", "r", exits=1, TARGET="staging")
    (tmp_path / "ready").touch()
    headers = {"X-Relay-Workspace": failed["workspace"]}
    with relay.http() as http:
        ok(http.post("/v1/runs/r/resume", headers=headers))
        assert told(http.get("/v1/runs/r?wait=50", headers=headers).json()) == ["staging", ""]
        fork = {"from": "tell", "id": "f", "env": {"OTHER": "given"}}
        ok(http.post("/v1/runs/r/fork", json=fork, headers=headers))
        assert told(http.get("/v1/runs/f?wait=50", headers=headers).json()) == ["staging", "given"]


@pytest.mark.parametrize("name", ["SHOP_TOKEN", "SHOP_URL"])
def test_the_shells_credentials_are_not_kept_and_the_run_does_not_go_on_without_them(
    relay, flow, tmp_path, name
):
    secret = "https://shop:hunter22@localhost" if name == "SHOP_URL" else "hunter22"
    failed = relay.json("run", flow, "--id", "r", exits=1, TARGET="staging", **{name: secret})
    sealed = relay.sql(
        f"SELECT sealed FROM kept_secrets WHERE stream LIKE '%/{failed['workspace']}'"
    )
    kept = Vault(None, SecretStr(Stack.of(relay.home).identity.secret_key)).unseal(sealed)
    assert b"staging" in kept
    assert b"hunter22" not in kept
    (tmp_path / "ready").touch()
    headers = {"X-Relay-Workspace": failed["workspace"]}
    with relay.http() as http:
        refused = http.post("/v1/runs/r/resume", headers=headers)
        assert refused.is_client_error
        assert f"The run had {name} from its caller's shell" in refused.text
        ok(http.post("/v1/runs/r/resume", json={"env": {name: "new"}}, headers=headers))
        assert told(http.get("/v1/runs/r?wait=50", headers=headers).json()) == ["staging", ""]
