import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from relay_harness.sessions.pty import base
from relay_host.processes import tree
from tests.support import terminal_programs
from tests.support.sessions import running, shared_guardian
from tests.support.terminals import (
    PROMPT,
    Patient,
)


@pytest.fixture(scope="module")
def guardian():
    with shared_guardian() as shared:
        yield shared


@pytest.fixture
def start(tmp_path, guardian, monkeypatch):
    """Starts a command, or the fake program with a mode and options such as "box echo"."""
    monkeypatch.setattr(tree, "TERM_SECONDS", 0.1)
    monkeypatch.setattr(base, "KEYS_SETTLE_SECONDS", 0.02)

    @asynccontextmanager
    async def start_it(command, kind=Patient, name="one", **fields):
        if isinstance(command, str):
            command = [sys.executable, "-I", "-S", terminal_programs.__file__, *command.split()]
            fields.setdefault("ready", PROMPT)
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, told: errors.append(told))
        async with running(kind, tmp_path / name, command, guardian=guardian, **fields) as agent:
            yield agent
        assert not errors

    return start_it
