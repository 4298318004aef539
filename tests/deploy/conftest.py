import os
import socket
import tempfile
from pathlib import Path

import pytest

from tests.deploy.tools import output_of

pytest.register_assert_rewrite("tests.deploy.containers", "tests.deploy.project")


@pytest.fixture(scope="session")
def hosts_file(tmp_path_factory):
    """Sets up the network that `make test-deploy` made for this process, and its /etc/hosts."""
    mounts = {Path(f"/proc/{pid}/ns/mnt").readlink() for pid in (os.getpid(), os.getppid())}
    if len(mounts) == 1 or "UP" in output_of("ip", "-brief", "link"):
        pytest.fail("These tests need namespaces of their own: run make test-deploy", pytrace=False)
    output_of("ip", "link", "set", "lo", "up")
    file = tmp_path_factory.mktemp("network") / "hosts"
    file.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    output_of("mount", "--bind", file, "/etc/hosts")
    return file


@pytest.fixture(scope="module")
def folder():
    """Unlike pytest's own, one that Postgres's user may enter."""
    with tempfile.TemporaryDirectory(prefix="relay-deploy-") as name:
        Path(name).chmod(0o711)
        yield Path(name)
