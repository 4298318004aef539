"""What the `relay` command does with no stack."""

import re
import subprocess
import sys

import pytest

from relay.home import Home
from tests.support.stacks import Cli, write_flow

SERVER_LIBRARIES = {"alembic", "asyncpg", "fastapi", "nats", "sqlalchemy", "starlette", "uvicorn"}
INPUT = """
from pydantic import Field, field_validator
class Input(BaseModel):
    topic: str = Field(description="What it is [about]")
    max_words: int = 300

    @field_validator("topic")
    def _trimmed(cls, topic):
        return topic.strip()
"""


@pytest.fixture
def cli(tmp_path):
    yield Cli(Home(tmp_path / "home"))
    assert not (tmp_path / "home").exists(), "No stack may be started"


@pytest.fixture
def flow(tmp_path):
    steps = "'a': step.prompt(prompt='{{input.topic}}', output={'handoff': 'h', 'schema': Input})"
    return write_flow(tmp_path / "flow", steps, fields="input=Input", preamble=INPUT)


@pytest.mark.parametrize("program", [["-c", "from relay import *"], ["-m", "relay_cli", "--help"]])
def test_no_server_library_is_loaded(program):
    argv = [sys.executable, "-X", "importtime", *program]
    listed = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)", listed))
    assert "relay_proto" in loaded
    assert not loaded & SERVER_LIBRARIES


def test_help_lists_the_flows_input_fields(cli, flow):
    shown = cli.run("run", flow, "-h").stdout
    assert re.search(r"--topic +string +required +What it is \[about\]", shown)
    assert re.search(r"--max-words +integer +300", shown)
    assert "[default:" not in shown


def test_bad_input_is_refused_with_every_fault(cli, flow):
    error = cli.json("run", flow, "--topc", "x", "--max-words", "many", exits=2)["error"]
    assert [f["path"] for f in error["errors"]] == ["--topc", "input.topic", "input.max_words"]


def test_bad_usage_is_exit_2_and_points_to_help(cli):
    assert "See `relay show --help`" in cli.refusal("show", exits=2)


def test_validate_warns_of_what_would_surprise(cli, flow):
    checked = cli.json("validate", flow)
    assert (checked["valid"], checked["steps"]) == (True, ["a"])
    assert [w["path"] for w in checked["warnings"]] == ["provider"], "Validators run, so need none"


def test_validate_names_each_fault_and_its_place(cli, tmp_path):
    steps = "'a': step.prompt(prompt_file='gone.md'), 'b': step.prompt(prompt='{{#if}')"
    refused = cli.run("validate", write_flow(tmp_path / "é", steps), PYTHONIOENCODING="ascii")
    assert refused.returncode == 2
    assert re.findall(r"- (steps\.\w)", refused.stderr) == ["steps.a", "steps.b"]


def test_text_that_the_locale_cannot_spell_is_escaped(cli, tmp_path):
    flow = write_flow(tmp_path / "flow", "'a': step.terminal()", fields="description='Café'")
    assert "Caf\\xe9" in cli.run("run", flow, "--help", PYTHONIOENCODING="ascii").stdout
