"""Every test runs on two shared stacks: with one replica of each service, and with two."""

import pytest

from tests.support.faults import ONE_REPLICA, TWO_REPLICAS, Runs, scratch_rig


@pytest.fixture(scope="package")
def one_replica(tmp_path_factory):
    with scratch_rig(tmp_path_factory.mktemp("faults"), replicas=1) as rig:
        yield rig


@pytest.fixture(scope="package")
def two_replicas(tmp_path_factory):
    with scratch_rig(tmp_path_factory.mktemp("faults"), replicas=2) as rig:
        yield rig


@pytest.fixture(params=[ONE_REPLICA, TWO_REPLICAS])
def rig(request):
    """Whole before the test. After it, the read models must match the log."""
    rig = request.getfixturevalue(request.param)
    rig.heal()
    logs = {log: log.stat().st_size for log in rig.layout.logs.glob("*.log")}
    yield rig
    for log, start in logs.items():  # Pytest shows this only if the test has failed.
        print(f"--- {log.name}", log.read_bytes()[start:][-2000:].decode(errors="replace"))
    rig.heal()
    rig.check_read_models()


@pytest.fixture
def runs(rig, tmp_path):
    with Runs(rig, tmp_path) as runs:
        yield runs
