"""A fork with another input or an edited flow, from the CLI and in-process."""

import json

from relay import create_orchestrator
from tests.support.stacks import write_flow

STEPS = """
    'read': step.script(run=['sh', '-c', 'sh "$RELAY_FLOW_DIR/read.sh"'], output={'handoff': 'a'}),
    'tool': step.script(run=['sh', '-c', 'sh "$RELAY_FLOW_DIR/tool.sh"'], output={'handoff': 'b'}),
    'last': step.script(run='true', depends_on=['read', 'tool']),
"""
FILES = {"read.sh": 'cat "$RELAY_INPUT_JSON"', "tool.sh": "echo 1"}


def test_the_cli_runs_what_changed_again_and_says_why(relay, tmp_path):
    flow = write_flow(tmp_path / "flow", STEPS, files=FILES)
    relay.json("run", flow, "--id", "r", "--input", '{"n": 1}')
    forked = relay.run("fork", "r", "--from", "last", "--input", '{"n": 2}', "--json")
    fork = json.loads(forked.stdout)
    assert (fork["handoffs"]["a"], fork["steps"]["tool"]["kept_from"]) == ({"n": 2}, "r")
    reason = "read runs again. It reads input, which has changed."
    assert reason in forked.stderr
    assert reason in relay.run("show", fork["run_id"]).stdout

    (flow / "tool.sh").write_text("echo 2")
    fork = relay.json("fork", "r", "--from", "last", "--flow", flow)
    assert (fork["handoffs"]["b"], fork["steps"]["read"]["kept_from"]) == (2, "r")
    assert fork["reruns"] == {
        "tool": "It uses tool.sh, which has changed.",
        "last": "The fork starts from it.",
    }


async def test_an_in_process_fork_compares_the_scripts_too(tmp_path):
    flow = write_flow(tmp_path / "flow", STEPS, files=FILES)
    relay = create_orchestrator(run_dir=tmp_path / "runs")
    await relay.run(flow, {"n": 1}, run_id="r", cwd=tmp_path)
    (flow / "tool.sh").write_text("echo 2")
    fork = await relay.fork("r", "last", flow=flow, input={"n": 2})
    assert fork.handoffs == {"a": {"n": 2}, "b": 2}
    assert set(fork.reruns) == {"read", "tool", "last"}


MODEL = """
from pydantic import field_validator
BANNED = {{{banned}, 8, 9}}
def is_banned(n):
    return any(n == one for one in BANNED)
class Count(BaseModel):
    n: int
    @field_validator("n")
    @classmethod
    def is_allowed(cls, n):
        if is_banned(n):
            raise ValueError("Banned.")
        return n
"""
COUNTS = """
    'count': step.script(run=['echo', '{"n": 1}'], output={'handoff': 'c', 'schema': Count}),
    'last': step.script(run='true', depends_on=['count']),
"""


async def test_a_result_is_not_kept_past_a_validator_that_has_been_edited(tmp_path):
    def flow(name, banned, comment=""):
        return write_flow(tmp_path / name, COUNTS, preamble=comment + MODEL.format(banned=banned))

    relay = create_orchestrator(run_dir=tmp_path / "runs")
    await relay.run(flow("first", 2), run_id="r", cwd=tmp_path)
    moved = await relay.fork("r", "last", flow=flow("moved", 2, "# A new line.\n"))
    assert moved.steps["count"].kept_from == "r"
    stricter = await relay.fork("r", "last", flow=flow("stricter", 1))
    assert (stricter.error.step, stricter.reruns["count"]) == ("count", "Its 'output' has changed.")
