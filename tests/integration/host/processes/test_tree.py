"""Finding a tree that changes while it is looked for."""

import os
import subprocess
import sys
from itertools import count

import psutil
import pytest

from relay_host.processes import tree
from relay_host.processes.table import MARK_VARIABLE
from relay_proto.streams import new_id
from tests.support.processes import alive

HANDS_OVER = """
import os, time
print(flush=True)
input()
if not os.fork():
    os.setsid()
    print(os.getpid(), flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize(("listing", "scan_seconds"), [(1, 0), (2, tree.SCAN_SECONDS)])
def test_a_process_that_forks_and_exits_just_after_a_listing_leaves_nothing(
    monkeypatch, listing, scan_seconds
):
    mark, pids, listings, heirs = new_id(), psutil.pids, count(1), []

    def list_then_hand_over():
        listed = pids()
        if next(listings) == listing:
            os.write(parent.stdin.fileno(), b"\n")
            heirs.append(psutil.Process(int(parent.stdout.readline())))
            parent.wait()
        return listed

    with subprocess.Popen(
        [sys.executable, "-c", HANDS_OVER],
        env={MARK_VARIABLE: mark},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        parent.stdout.readline()
        monkeypatch.setattr(tree, "SCAN_SECONDS", scan_seconds)
        monkeypatch.setattr(psutil, "pids", list_then_hand_over)

        assert tree.ProcessTree(mark.__eq__, [parent.pid]).end()

    assert [heir for heir in heirs if alive(heir.pid)] == []
    assert len(heirs) == 1
