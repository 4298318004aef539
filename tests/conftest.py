import gc
import os

import pytest

pytest.register_assert_rewrite("tests.support")

collect_ignore = ["deploy"]
"""They need root and tools of their own, which `make test-deploy` sees to."""
FULL_FIXTURES = {"browser", "stage_for"}
"""A test that uses one of these drives Chromium or a pinned CLI, and needs no mark of its own."""


def pytest_configure(config):
    from tests.support import tiers

    tiers.leaves_out_full = config.option.markexpr == "not full"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if FULL_FIXTURES.intersection(item.fixturenames):
            item.add_marker("full")


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full garbage collection walks every module and test again.


@pytest.fixture(autouse=True)
def _private_home(tmp_path_factory, monkeypatch):
    """No test may reach the stack, or read the settings, of whoever runs it."""
    for name in [name for name in os.environ if name.startswith(("RELAY_", "OTEL_"))]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.getbasetemp() / f"home-{os.urandom(6).hex()}"
    monkeypatch.setenv("RELAY_HOME", str(home))


@pytest.fixture(autouse=True)
def _private_git(monkeypatch):
    """Nor may git take its identity, or any other setting, from there."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "relay")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "relay@example.com")


@pytest.fixture
def set_limits(monkeypatch):
    """Sets limits for this process, as in `set_limits(handoff_bytes=10)`."""
    from relay_proto.limits import limits

    def set_them(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"RELAY_MAX_{name.upper()}", str(value))
        limits.cache_clear()

    yield set_them
    limits.cache_clear()


@pytest.fixture(scope="session")
def _shared_stack(tmp_path_factory):
    from tests.support.stacks import EXCHANGES, scratch_cli

    limits = {
        "RELAY_MAX_EXCHANGES": str(EXCHANGES),
        "RELAY_MAX_FAILED_SIGN_INS": "100000",
        "RELAY_MAX_MAILBOX_MESSAGES": "300",
    }
    with scratch_cli(tmp_path_factory.mktemp("shared"), **limits) as cli:
        cli.json("up")
        yield cli


@pytest.fixture
def relay(_shared_stack, _private_home, tmp_path, monkeypatch):
    """The worker's one stack, for tests that break nothing. Each has a workspace of its own.

    The SDK in this process uses it too, and steps run in `tmp_path`.
    """
    workspace = f"test-{os.urandom(6).hex()}"
    monkeypatch.setenv("RELAY_HOME", str(_shared_stack.home.path))
    monkeypatch.setenv("RELAY_WORKSPACE", workspace)
    monkeypatch.chdir(tmp_path)
    return type(_shared_stack)(_shared_stack.home, {"RELAY_WORKSPACE": workspace})
