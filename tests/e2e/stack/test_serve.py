"""A service that is started by hand, as a container starts it."""

from tests.support.stacks import scratch_cli


def test_it_stops_with_the_name_of_each_missing_or_wrong_setting(tmp_path):
    with scratch_cli(tmp_path) as cli:
        error = cli.json("serve", "gateway", exits=2, RELAY_PORT="eighty")["error"]

    names = ("DATABASE_URL", "NATS_URL", "PORT", "SECRET_KEY", "OWNER_TOKEN")
    assert {fault["path"] for fault in error["errors"]} == {f"RELAY_{name}" for name in names}
