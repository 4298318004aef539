"""Pinned CLIs as agents of a stack, against the scripted model."""

import os
from contextlib import contextmanager, suppress
from importlib import import_module
from unittest.mock import patch

import psutil

from tests.support.agent_clis import clean_environment, fake_model


def vendor(name):
    return import_module(f"tests.support.vendors.{name}")


@contextmanager
def scripted(tmp_path, project, *names):
    """The model, and each vendor's spawn options. Meanwhile this process's environment is clean."""
    with fake_model() as model:
        env = clean_environment(tmp_path, model.url)
        options = {name: vendor(name).agent_setup(env, model.url, project) for name in names}
        for one in options.values():
            env |= one["env"]
        env |= {name: os.environ[name] for name in ("RELAY_HOME", "RELAY_WORKSPACE")}
        with patch.dict(os.environ, env, clear=True):
            yield model, options


def processes_of(agent_names):
    workspace, found = os.environ["RELAY_WORKSPACE"], []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            env = process.environ()
            if env.get("RELAY_WORKSPACE") == workspace and env.get("RELAY_AGENT") in agent_names:
                found.append(process)
    return found
