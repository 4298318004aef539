import uuid

import pytest

from relay_harness.providers.base import InvocationContext, Meter
from relay_host.processes.guardian import Guardian
from relay_host.processes.launcher import Launcher
from tests.support.agent_clis import clean_environment, fake_model
from tests.support.bare import Comparison
from tests.support.claude_steps import Claude


@pytest.fixture
def log():
    return bytearray()


@pytest.fixture
async def context(tmp_path, log):
    """For an attempt in an empty project, under API billing, with an empty environment."""
    (tmp_path / "project").mkdir()
    async with Guardian(uuid.uuid4().hex) as guardian:
        yield InvocationContext(
            run_id="run",
            step_id="step",
            attempt=1,
            call=0,
            cwd=tmp_path / "project",
            flow_dir=tmp_path,
            env={},
            billing="api",
            launcher=Launcher(guardian, tmp_path / "run", "step", 1),
            meter=Meter(),
            log=log.extend,
        )


@pytest.fixture
def slow_reader(monkeypatch):
    """A long reply then fills the pipe, as it does on a busy machine."""
    monkeypatch.setattr("relay_host.processes.launcher.CHUNK_BYTES", 8)


@pytest.fixture
def claude(context, tmp_path):
    with fake_model() as model:
        yield Claude(context, model, clean_environment(tmp_path, model.url))


@pytest.fixture
def compare(context, tmp_path):
    """Gives a `Comparison` for the vendor that it is called with."""
    with fake_model() as model:
        yield lambda name: Comparison(name, context, model, tmp_path)
