import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay import FlowDefinitionError, load_flow

FLOW = """from relay import define_flow, step
flow = define_flow(name="Café", version="1", steps={"a": step.terminal()})
"""


@pytest.mark.parametrize("text", [FLOW, "\ufeff" + FLOW, FLOW.replace("\n", "\r\n")])
def test_a_bom_or_crlf_changes_nothing(tmp_path, text):
    (tmp_path / "flow.py").write_bytes(text.encode())
    assert load_flow(tmp_path).name == "Café"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (FLOW.encode("utf-16"), "Save it as UTF-8"),
        (FLOW.encode("cp1252"), "flow.py:2: SyntaxError"),
        (b"\nflow = (", "flow.py:2: SyntaxError"),
        (b"\n\nimport absent", "flow.py:3: ModuleNotFoundError"),
        (b"raise SystemExit(0)", "flow.py:1: SystemExit"),
        (b"flow = 1", "has no flow"),
        (FLOW.replace("terminal()", "script()").encode(), "flow.py:2: step.script has faults"),
        (FLOW.replace("terminal", "shell").encode(), "There is no step.shell. Choose .* script"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, source, said):
    (tmp_path / "flow.py").write_bytes(source)
    with pytest.raises(FlowDefinitionError, match=said):
        load_flow(tmp_path)


@pytest.mark.parametrize("path", ["absent", "~no-such-user/flow", "x" * 300], ids=range(3))
def test_a_path_that_leads_nowhere_is_refused(path):
    with pytest.raises(FlowDefinitionError, match="Name a folder that holds"):
        load_flow(path)


def test_what_a_flow_prints_stays_off_stdout(tmp_path, capsys):
    (tmp_path / "flow.py").write_text(f"print('hello')\n{FLOW}")
    load_flow(tmp_path)
    assert capsys.readouterr() == ("", "hello\n")


def test_flows_that_load_at_once_each_get_their_own_neighbours(tmp_path):
    names, stdout = list("abcdefgh"), sys.stdout
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"NAME = {name!r}")
        source = "import os; os.sched_yield(); import helper\n" + FLOW.replace(
            '"Café"', "helper.NAME"
        )
        (tmp_path / name / "flow.py").write_text(source)
    with ThreadPoolExecutor(8) as pool:
        assert [flow.name for flow in pool.map(load_flow, (tmp_path / n for n in names))] == names
    assert sys.stdout is stdout
