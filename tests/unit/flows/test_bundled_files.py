"""Which files of the flow's folder a step uses."""

import zipfile
from io import BytesIO

import pytest

from relay_domain.runs.fork_files import FlowSource, compare_files
from relay_flows import step
from relay_proto.errors import InvalidRequest
from relay_proto.runs.values import StepFileUsage
from tests.support.runs import flow_of, prompt

FILES = {
    "flow.py": "It names check.py, report.py and RELAY_INPUT_JSON.",
    "check.py": '"""The flow has a report."""\nfrom lib import util\nopen("my rules.txt")',
    "lib/util.py": "import os",
    "my rules.txt": "report.py",
    "report.py": "import given",
    "given.py": "os.environ['RELAY_INPUT_JSON']",
    "bin/go": "#!/bin/sh\n. ./env.sh",
    "bin/other": "#!/bin/sh",
    "env.sh": "",
    "data/one.csv": "",
    "replies.json": '{"a": "Yes.", "b": "No."}',
    ".claude/agents/critic.md": "",
}


def use(of_step, changes, provider=None):
    def source(files):
        with zipfile.ZipFile(data := BytesIO(), "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        return FlowSource(flow_of({"a": of_step}).spec.encode(), data.getvalue())

    return compare_files(source(FILES), source(FILES | changes), provider).get("a", StepFileUsage())


@pytest.mark.parametrize(
    ("command", "files", "reads_input"),
    [
        ("true", set(), False),
        ('cat "$RELAY_INPUT_JSON"', set(), True),
        ('python "$RELAY_FLOW_DIR/check.py"', {"check.py", "lib/util.py", "my rules.txt"}, False),
        ("cd $RELAY_FLOW_DIR; python report.py", {"report.py", "given.py"}, True),
        ("${RELAY_FLOW_DIR}/bin/go", {"bin/go", "env.sh"}, False),
        ('wc "$RELAY_FLOW_DIR"/data/*', {"data/one.csv"}, False),
        ('make -C "$RELAY_FLOW_DIR"', set(FILES), True),
        ("python report.py >> one.csv", {"report.py", "given.py"}, True),
    ],
)
def test_a_command_uses_what_it_names_and_what_its_scripts_name(command, files, reads_input):
    script = step.script(run=["sh", "-c", command])
    changes = {use(script, {name: f"{text} "}).changed_file for name, text in FILES.items()}
    assert (changes - {None}, use(script, {}).reads_input) == (files, reads_input)


def test_a_prompt_uses_its_own_scripted_replies_and_its_subagents_files():
    own, others = ({"replies.json": text} for text in ('{"a": "No."}', '{"a": "Yes."}'))
    assert use(prompt(), own, "scripted").changed_file == "replies.json"
    assert use(prompt(), own, "claude") == use(prompt(), others, "scripted") == StepFileUsage()
    critic = {".claude/agents/critic.md": "Be harsh."}
    with_agent = prompt(agents=[{"name": "c", "extends": "critic"}])
    assert use(with_agent, critic).changed_file == ".claude/agents/critic.md"
    assert use(prompt(), critic) == StepFileUsage()


def test_a_bundle_that_is_no_zip_file_is_refused():
    source = FlowSource(flow_of({"a": prompt()}).spec.encode(), b"no zip")
    with pytest.raises(InvalidRequest, match="bundle cannot be read"):
        compare_files(source, source, None)
