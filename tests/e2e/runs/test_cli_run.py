"""`relay run`, `resume` and `cancel`."""

import json
import signal
import socket
from pathlib import Path

import pytest

from tests.support.stacks import eventually, flow_of, result_of, sh, start_run, until, write_flow

INPUT = """
class Input(BaseModel):
    topic: str
    count: int = 1
    tags: list[str] = []
"""


def script(text, more=""):
    return f"'a': step.script(run=['sh', '-c', {text!r}], {more})"


def test_input_comes_from_a_file_with_flags_laid_over_it(relay, tmp_path):
    steps = script('cat "$RELAY_INPUT_JSON"', "output={'handoff': 'got'}")
    flow = write_flow(tmp_path / "flow", steps, fields="input=Input", preamble=INPUT)
    Path("in.json").write_text('{"topic": "old", "count": 2}')
    run = relay.json("run", flow, "--input", "@in.json", "--topic", "-hello", "--tags", "é")
    assert run["handoffs"] == {"got": {"topic": "-hello", "count": 2, "tags": ["é"]}}
    assert (run["status"], run["error"], run["cost_usd"]) == ("succeeded", None, 0)
    assert run["steps"]["a"]["attempts"] == 1


def test_cwd_and_env_reach_the_steps(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", script('echo "$A $B" > said', "cwd='below'"))
    (tmp_path / "there" / "below").mkdir(parents=True)
    relay.json("run", flow, "--cwd", "there", "--env", "A=x=y", "--env", "B", B="b")
    assert Path("there/below/said").read_text() == "x=y b\n"


def test_a_detached_run_goes_on_and_its_id_starts_no_second(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", script(f"{until('go')}; echo once >> ran"))
    detached = relay.run("run", flow, "--id", "nightly", "--detach")
    assert (detached.returncode, detached.stdout) == (0, "nightly\n")
    Path("go").touch()
    again = relay.run("run", flow, "--id", "nightly")
    assert again.returncode == 0
    assert "The run 'nightly' exists already" in again.stderr
    assert Path("ran").read_text() == "once\n"


def test_detach_exits_0_with_the_id_even_if_the_run_has_failed_by_then(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", "'a': step.terminal(exit_code=9)")
    detached = relay.run("run", flow, "--detach")
    assert detached.returncode == 0
    assert result_of(detached.stdout.strip()).exit_code == 9


def test_ctrl_c_detaches_and_resume_follows_the_run_again(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", script(until("go")))
    with relay.started("run", flow, "--id", "left", "--json") as command:
        assert any("started" in line for line in command.stderr)
        command.send_signal(signal.SIGINT)
        said, document = command.stderr.read(), json.load(command.stdout)
        assert command.wait() == 130
    assert "relay resume left" in said
    assert "relay cancel left" in said
    assert (document["status"], document["steps"]["a"]["status"]) == ("running", "running")
    with relay.started("resume", "left", "--json") as command:
        assert command.stderr.readline().startswith("Run left")
        Path("go").touch()
        assert json.load(command.stdout)["steps"]["a"]["attempts"] == 1
        assert command.wait() == 0


def test_whoever_follows_a_cancelled_run_exits_130(relay):
    run_id = start_run(flow_of(a=sh(f"touch began; {until('go')}")))
    eventually(Path("began").exists)
    with relay.started("resume", run_id) as command:
        assert command.stderr.readline().startswith(f"Run {run_id}")
        assert relay.json("cancel", run_id)["status"] == "cancelled"
        assert command.wait() == 130
    Path("go").touch()
    assert relay.json("resume", run_id)["status"] == "succeeded"


def test_a_failed_run_says_how_to_go_on_and_a_succeeded_one_is_left_alone(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", script('echo ran >> ran; echo why; test "$MENDED"'))
    failed = relay.run("run", flow, "--id", "mend")
    assert failed.returncode == 1
    assert all(part in failed.stdout for part in ("why", "relay logs mend a", "relay resume mend"))
    assert relay.json("resume", "mend", "--env", "MENDED=1")["status"] == "succeeded"
    assert relay.run("resume", "mend").stdout.startswith("Run mend succeeded")
    assert "nothing to cancel" in relay.run("cancel", "mend").stderr
    assert Path("ran").read_text() == "ran\nran\n"


@pytest.mark.parametrize(
    ("steps", "code", "error"),
    [
        (script("echo prose", "output={'handoff': 'h'}"), 4, "HANDOFF_SCHEMA"),
        (script("sleep 300", "timeout=0.1"), 5, "TIMEOUT"),
        ("'a': step.prompt(prompt='Hi')", 6, "NO_PROVIDER"),
        ("'a': step.terminal(exit_code=42)", 42, "TERMINAL"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_the_exit_code_says_what_went_wrong(relay, tmp_path, steps, code, error):
    flow = write_flow(tmp_path / "flow", steps)
    assert relay.json("run", flow, exits=code)["error"]["code"] == error


def test_a_stack_that_does_not_answer_is_exit_69(relay):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        remote = {"RELAY_URL": url, "RELAY_TOKEN": "any", "RELAY_PATIENCE_SECONDS": "0.1"}
        assert "Check RELAY_URL" in relay.refusal("runs", **remote, no_proxy="127.0.0.1")


def test_two_folders_that_share_a_workspace_are_warned(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", "'a': step.terminal()")
    first, second = (tmp_path / parent / "Same Name" for parent in "ab")
    said = []
    for folder in (first, second):
        folder.mkdir(parents=True)
        said.append(relay.run("run", flow, cwd=folder, RELAY_WORKSPACE="").stderr)
    assert "warning" not in said[0]
    assert f"warning: The workspace 'same-name' is also that of {first.resolve()}" in said[1]
