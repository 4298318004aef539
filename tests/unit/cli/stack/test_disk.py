import shutil
from types import SimpleNamespace

import pytest

from relay.home import Home
from relay_cli.stack import control, processes
from relay_cli.stack.layout import StackLayout
from relay_proto.errors import StackError


def test_up_starts_nothing_on_a_disk_that_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 * 2**20))
    home = Home(tmp_path / "home")
    try:
        with pytest.raises(StackError, match="has 100 MiB free, and the stack needs 128 MiB"):
            control.up(home, print)
        assert processes.find_all(StackLayout(home)) == {}
    finally:
        control.down(home, purge=True)
