"""A spawner with two slots, under runs that want them all."""

import shlex

import pytest

from tests.support.stacks import (
    eventually,
    flow_of,
    forked_relay,
    result_of,
    scratch_cli,
    sh,
    start_run,
    until,
    write_flow,
)

pytestmark = pytest.mark.xdist_group("two_slots")


@pytest.fixture(scope="module")
def _two_slots(tmp_path_factory):
    with scratch_cli(tmp_path_factory.mktemp("slots"), RELAY_SPAWNER_SLOTS="2") as cli:
        cli.json("up")
        yield cli


@pytest.fixture
def cli(_two_slots, _private_home, tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_HOME", str(_two_slots.home.path))
    monkeypatch.chdir(tmp_path)
    return _two_slots


def relay_command(cli, *args):
    return shlex.join(map(str, [*forked_relay(cli.environment()), *args]))


def once_two_have_met(place):
    """Shell text that goes on only when both slots are held by steps that have got here."""
    met = f"[ $(ls {place}.* | wc -l) -ge 2 ]"
    return f"touch {place}.$RELAY_RUN_ID; until {met}; do sleep 0.05; done"


def script_flow(folder, script):
    return write_flow(folder, f"'work': step.script(run=['sh', '-c', {script!r}])")


def statuses_of_two_runs(script):
    run_ids = [start_run(flow_of(work=sh(script, timeout=90))) for _ in range(2)]
    return [result_of(run_id).status for run_id in run_ids]


def test_one_run_cannot_take_every_slot(cli, tmp_path):
    waits = sh(f"touch began; {until('go')}", timeout=60)
    large = start_run(flow_of(a=waits, b=waits, c=waits))
    eventually((tmp_path / "began").exists)
    small = start_run(flow_of(release=sh("touch go")))
    assert [result_of(run_id).status for run_id in (large, small)] == ["succeeded"] * 2


def test_runs_that_steps_started_go_on_while_those_steps_hold_every_slot(cli, tmp_path):
    inner = script_flow(tmp_path / "inner", "true")
    runs_inner = f"{once_two_have_met('second')}; {relay_command(cli, 'run', inner)}"
    middle = script_flow(tmp_path / "middle", runs_inner)
    runs_middle = f"{once_two_have_met('first')}; {relay_command(cli, 'run', middle)}"
    assert statuses_of_two_runs(runs_middle) == ["succeeded"] * 2


def test_so_do_runs_that_steps_resumed_or_forked(cli, tmp_path):
    failed = [start_run(flow_of(check=sh("test -e mended"))) for _ in range(2)]
    assert [result_of(run_id).status for run_id in failed] == ["failed"] * 2
    (tmp_path / "mended").touch()
    fork = relay_command(cli, "fork", failed[0], "--from", "check")
    resume = relay_command(cli, "resume", failed[1])
    either = f"if mkdir forking; then {fork}; else {resume}; fi"
    script = f"{once_two_have_met('before')}; {either} && {{ {once_two_have_met('after')}; }}"
    assert statuses_of_two_runs(script) == ["succeeded"] * 2
