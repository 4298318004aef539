"""The commands that look at runs."""

import json
import re
import signal
from pathlib import Path

import pytest

from relay import step
from tests.support.stacks import flow_of, run_to_end, sh, start_run, until


@pytest.fixture
def run(relay, tmp_path):
    (tmp_path / "replies.json").write_text('{"ask": "Café"}')
    flow = flow_of(
        count=sh("echo 7; echo note >&2", output={"handoff": "count"}),
        ask=step.prompt(prompt="Hi", depends_on=["count"], output={"artifact": "out/reply.md"}),
    )
    return run_to_end(flow, flow_dir=tmp_path, flag_provider="scripted")


def test_runs_lists_this_workspace_or_all(relay, run):
    assert re.search(rf"{run.run_id} +sample +succeeded +2/2 +scripted", relay.run("runs").stdout)
    assert "No runs here" in relay.run("runs", "--workspace", "unused").stdout
    [newest] = relay.json("runs", "--workspace", "unused", "--all", "--limit", 1)["runs"]
    assert newest["run_id"] == run.run_id


def test_show_takes_a_prefix_and_any_locale(relay, run):
    shown = relay.run("show", run.run_id[:10], PYTHONIOENCODING="ascii").stdout
    assert re.search(r"count +script +succeeded +1", shown)
    assert "handoff count: 7" in shown
    assert "scripted" in shown
    document = relay.json("show", run.run_id, PYTHONIOENCODING="ascii")
    assert document["artifacts"] == run.artifacts


def test_logs_gives_every_attempt_or_those_of_one_step(relay, run):
    logs = {log["step"]: log["output"] for log in relay.json("logs", run.run_id)["logs"]}
    assert (sorted(logs["count"].split()), logs["ask"]) == (["7", "note"], "Café\n")
    assert relay.run("logs", run.run_id, "ask").stdout == "Café\n"
    assert "Did you mean 'count'?" in relay.refusal("logs", run.run_id, "cuont", exits=2)


def test_logs_names_the_steps_of_a_body_as_fork_does(relay):
    each = step.map(over="input", body={"say": sh("echo $RELAY_STEP_ID")}, concurrency=1)
    run_id = run_to_end(flow_of(m=each, more=sh("echo more")), [0, 1]).run_id
    for name in ("m", "say", "m.say"):
        assert relay.run("logs", run_id, name).stdout.split() == ["m[0].say", "m[1].say"]
    assert relay.run("logs", run_id, "m[1]").stdout.split() == ["m[1].say"]


def test_events_are_cloud_events(relay, run):
    events = relay.json("events", run.run_id)["events"]
    assert [event["relayversion"] for event in events] == list(range(1, run.version + 1))
    assert {(event["specversion"], event["subject"]) for event in events} == {("1.0", run.run_id)}


def test_artifacts_are_written_where_they_are_wanted(relay, run):
    paths = relay.json("artifacts", run.run_id, "--out", "here")["artifacts"]
    assert paths == {"out/reply.md": str(Path("here/out/reply.md").resolve())}
    assert Path("here/out/reply.md").read_text() == "Café"
    refusal = relay.refusal("artifacts", run.run_id, "--out", "replies.json", exits=2)
    assert "Cannot write an artifact" in refusal


def test_cost_is_grouped(relay, run):
    assert relay.json("cost", "--by", "model")["groups"]["scripted"]["cost_usd"] == 0
    assert re.search(r"sample/ask +\$0.00", relay.run("cost", run.run_id).stdout)


def test_replay_gives_its_report_as_json(relay, run):
    report = relay.json("replay", "--check")
    assert report["differences"] == []
    assert report["events"] >= run.version


def test_logs_and_events_follow_a_run_to_its_end(relay):
    run_id = start_run(
        flow_of(a=sh(f"echo early; {until('go')}; echo late"), b=sh("echo next", depends_on=["a"]))
    )
    with relay.started("logs", run_id, "-f") as logs, relay.started("events", run_id, "-f") as tail:
        assert logs.stdout.readline() == "early\n"
        assert "relay.run.started" in tail.stdout.readline()
        Path("go").touch()
        assert logs.stdout.read() == "late\nnext\n"
        assert "relay.run.ended" in tail.stdout.readlines()[-1]
        assert (logs.wait(), tail.wait()) == (0, 0)


def test_an_interrupted_command_still_gives_one_document(relay):
    run_id = start_run(flow_of(a=sh(until("go"))))
    with relay.started("events", run_id, "-f", "--json") as command:
        assert "relay.run.started" in command.stderr.readline()
        command.send_signal(signal.SIGINT)
        assert json.load(command.stdout)["error"]["code"] == "INTERRUPTED"
        assert command.wait() == 130
    Path("go").touch()


def test_control_characters_from_steps_never_reach_the_terminal(relay):
    loud = "\x1b]0;title\x07 \x1b[2J \x9b2J \x08 \x7f marker"
    Path("loud").write_text(loud)
    Path("loud.json").write_text(json.dumps(loud, ensure_ascii=False))
    flow = flow_of(
        a=sh("cat loud.json", output={"handoff": "h"}), b=sh("cat loud; false", depends_on=["a"])
    )
    run_id = run_to_end(flow).run_id
    for command in (["resume"], ["show"], ["logs"], ["events"], ["show", "--json"]):
        result = relay.run(*command, run_id)
        printed = result.stdout + result.stderr
        assert "title" in printed, command
        assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", printed), command
