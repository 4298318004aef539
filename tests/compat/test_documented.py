"""The record of a release holds what its user docs show, and nothing more."""

from tests.compat.surface.breaks import breaks
from tests.compat.surface.documented import documented_names, narrowed


def surface(members, **definitions):
    return {"properties": members, "$defs": definitions}


def test_names_come_from_the_code_in_user_docs(tmp_path):
    (tmp_path / "docs" / "internals").mkdir(parents=True)
    (tmp_path / "README.md").write_text("Prose, `run(flow)`.\n```sh\nrelay up --pool gpu\n```\n")
    (tmp_path / "docs" / "internals" / "architecture.md").write_text("`Internal`")

    assert documented_names(tmp_path) == {"run", "flow", "sh", "relay", "up", "--pool", "gpu"}


def test_the_python_reference_promises_the_members_and_options_that_it_shows(tmp_path):
    (tmp_path / "README.md").write_text("::: relay.RunHandle\n::: relay.step.terminal\n")

    names = documented_names(tmp_path)

    assert names > {"RunHandle", "run_id", "answer", "answers", "terminal", "exit_code"}
    assert "prompt_file" not in names


def test_only_a_documented_member_is_promised():
    result = {"type": "object", "properties": {"status": "str", "inner": "#Inner"}}
    old = surface({"run": {"gives": "#Result"}, "helper": "str"}, Result=result, Inner={})
    promised = narrowed(old, {"run", "status"})

    assert list(promised["$defs"]) == ["Result"]
    assert breaks(promised, old) == []
    emptied = surface({"run": {"gives": "#Result"}}, Result={"type": "object"})
    assert breaks(promised, emptied) == ["Result.status is gone"]


def test_an_argument_that_is_passed_by_position_is_promised_without_its_name():
    takes = {"properties": {"first": "str", "hidden": "int"}, "positions": ["first"]}
    promised = narrowed(surface({"run": {"takes": takes}}), {"run"})

    assert promised["properties"]["run"]["takes"]["properties"] == {"first": "str"}
