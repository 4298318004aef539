from importlib import import_module

import pytest

from tests.support.agent_clis import clean_environment, fake_model
from tests.support.stories import Stage, write


@pytest.fixture(params=["headless", "pty"])
def stage_for(request, tmp_path):
    def stage(vendor):
        support = import_module(f"tests.support.vendors.{vendor}")
        env = clean_environment(tmp_path, model.url)
        write(tmp_path / "project/note.txt", "The secret in the note")
        options = support.agent_setup(env, model.url, tmp_path / "project")
        return Stage(vendor, support, request.param, tmp_path, model, env, options)

    with fake_model() as model:
        yield stage
