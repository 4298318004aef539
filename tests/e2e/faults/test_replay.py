"""The read models can be thrown away."""

from tests.support.faults import chain


def test_a_check_finds_a_tampered_read_model_and_a_replay_mends_it(rig, runs):
    run = runs.start(chain("first", "last"))
    run.result()

    def listed():
        rows = rig.cli.json("runs", "--all")["runs"]
        return [row["status"] for row in rows if row["run_id"] == run.id]

    assert listed() == ["succeeded"]
    rig.cli.sql(f"update runs set status = 'failed' where run_id = '{run.id}'")
    differences = rig.cli.json("replay", "--check", exits=1)["differences"]
    assert differences == [{"table": "runs", "missing": 1, "unexpected": 1}]
    assert listed() == ["failed"]

    rig.cli.json("replay")
    assert rig.cli.json("replay", "--check")["differences"] == []
    assert listed() == ["succeeded"]
