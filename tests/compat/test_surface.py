"""A program that was written against a release works in every later one."""

import json

import pytest

from tests.compat.releases import CURRENT, RELEASES
from tests.compat.surface.breaks import breaks
from tests.compat.surface.parts import PARTS


def test_this_version_is_recorded():
    assert CURRENT in RELEASES, "Run `make compat`."


def test_each_tool_names_the_fields_of_its_result():
    tools = PARTS["tools"]()
    for name, tool in tools["properties"].items():
        assert tools["$defs"][tool["gives"].removeprefix("#")]["properties"], name


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_nothing_is_removed_or_narrowed(release, part):
    found = breaks(json.loads(release.surface_file(part).read_text()), PARTS[part]())
    assert not found, "\n".join([f"This breaks programs written against {release}:", *found])
