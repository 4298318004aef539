from types import SimpleNamespace

import pytest

from relay_harness.providers.base import Subagent
from relay_harness.providers.claude.provider import subagent_definitions
from relay_proto.runs.failures import StepFailureError


@pytest.fixture
def context(tmp_path):
    logged = bytearray()
    places = {"flow_dir": tmp_path / "flow", "cwd": tmp_path, "env": {"HOME": str(tmp_path / "h")}}
    (tmp_path / ".claude/skills/style").mkdir(parents=True)
    return SimpleNamespace(**places, log=logged.extend, logged=logged)


@pytest.mark.parametrize("name", ["absent", "..", "../skills/..", "", "x" * 300])
def test_a_skill_that_is_not_in_a_skills_folder_is_left_out_and_logged(context, name):
    for stray in (".claude/SKILL.md", ".claude/skills/SKILL.md"):
        (context.cwd / stray).write_text("Stray")
    found = subagent_definitions([Subagent(name="a", skills=[name])], context)
    assert found == {"a": {"description": "a", "prompt": ""}}
    assert f"goes without the skill {name!r}" in context.logged.decode()


def test_a_skill_that_cannot_be_read_is_named(context):
    (context.cwd / ".claude/skills/style/SKILL.md").write_text("Be brief", "utf-16")
    with pytest.raises(StepFailureError, match=r"style/SKILL\.md is not UTF-8"):
        subagent_definitions([Subagent(name="a", skills=["style"])], context)
