"""A child gets no more than its parent has."""

import pytest

from relay_domain.agents.delegation import child_spec
from relay_proto.agents.values import AgentSpec
from relay_proto.errors import Forbidden, InvalidRequest

VENDORS = ("claude", "codex", "gemini", "opencode")


def child(parent, asked):
    above = AgentSpec(**{"cli": "claude", "cwd": "/repo", **parent})
    return child_spec(
        above, AgentSpec(**{"cli": "codex", **asked}), ["linter"], above.cli == "cursor", VENDORS
    )


def test_what_is_left_out_comes_from_the_parent():
    parent = {"billing": "api", "permission_mode": "edit", "pool": "gpu", "trust_cwd": True}
    spec = child(parent | {"channels": ["dev"], "model": "opus", "args": ["-x"]}, {})
    assert spec == AgentSpec(cli="codex", cwd="/repo", channels=["dev"], **parent)


def test_a_parent_with_a_mode_is_confined_even_if_its_vendor_is_not_installed_here():
    with pytest.raises(Forbidden, match="arguments could lift its permissions"):
        child({"cli": "acme", "permission_mode": "read-only"}, {"args": ["-x"]})


def test_a_folder_that_is_too_long_with_the_parents_is_refused():
    with pytest.raises(InvalidRequest, match="cwd"):
        child({}, {"cwd": "x" * 4095})


def test_trust_is_for_one_folder():
    spec = child({"trust_cwd": True}, {"cwd": "vendor/lib"})
    assert (spec.cwd, spec.trust_cwd) == ("/repo/vendor/lib", False)


@pytest.mark.parametrize(
    ("parent", "asked"),
    [
        ({}, {"billing": "api"}),
        ({}, {"permission_mode": "edit"}),
        ({"permission_mode": "read-only"}, {"permission_mode": "edit"}),
        ({"permission_mode": "edit"}, {"permission_mode": "full"}),
        ({"permission_mode": "edit"}, {"permission_mode": None}),
        ({"permission_mode": "edit"}, {"cli": "linter"}),
        ({}, {"cli": "bash"}),
        ({"cli": "cursor", "cwd": None}, {"cli": "bash"}),
        ({"cli": "cursor", "cwd": None}, {"cwd": "/"}),
        ({}, {"worktree": {"key": "anothers"}}),
        ({}, {"args": ["--yolo"]}),
        ({}, {"cwd": "../repo-2"}),
        ({}, {"cwd": "/"}),
        ({}, {"pool": "gpu"}),
        ({}, {"trust_cwd": True}),
        ({}, {"worktree": {"repo": "/other"}}),
        ({"permission_mode": "read-only"}, {"worktree": {}}),
        ({"cli": "bash"}, {"billing": "api"}),
    ],
)
def test_anything_wider_is_refused(parent, asked):
    with pytest.raises(Forbidden, match="cannot give another more than it has"):
        child(parent, asked)


@pytest.mark.parametrize(
    ("parent", "asked"),
    [
        ({"billing": "api"}, {"billing": "subscription"}),
        ({}, {"permission_mode": "read-only"}),
        ({}, {"cli": "linter"}),
        ({"permission_mode": "edit"}, {"worktree": {}}),
        ({"permission_mode": "full"}, {"cli": "bash", "args": ["-i"], "cwd": "/"}),
        ({"cli": "bash"}, {"cli": "python3"}),
    ],
)
def test_the_same_or_less_is_allowed(parent, asked):
    spec = child(parent, asked).model_dump(mode="json", exclude_none=True)
    assert {field: spec[field] for field in asked} == asked
