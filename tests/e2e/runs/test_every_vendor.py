"""One flow, through every service, on each pinned CLI and the scripted model."""

from importlib import import_module
from pathlib import Path

import pytest

from tests.support.agent_clis import AGENT_PROGRAMS, clean_environment, fake_model
from tests.support.stacks import CleanCli, write_flow

pytestmark = pytest.mark.full

PREAMBLE = "MODEL = {model!r}\nclass Count(BaseModel):\n    n: int"
STEPS = """
    'count': step.prompt(
        prompt='COUNT', model=MODEL, session='talk', output={'handoff': 'count', 'schema': Count}
    ),
    'tell': step.prompt(
        prompt='TELL of {{count.n}} cafés', model=MODEL, session='talk',
        depends_on=['count'], context_from=['count'], output={'artifact': 'told.md'},
    ),
"""
RULES = [
    {"contains": "TELL of 3 cafés", "text": "Three cafés."},
    {"contains": "was refused", "text": 'Sorry:\n```json\n{"n": 3}\n```'},
    {"contains": "COUNT", "text": '{"n": "three"}'},
]


@pytest.mark.parametrize("name", AGENT_PROGRAMS)
def test_a_flow_with_a_schema_retry_and_a_session_passes_and_is_costed(name, relay, tmp_path):
    vendor = import_module(f"tests.support.vendors.{name}")
    flow = write_flow(tmp_path / "flow", STEPS, preamble=PREAMBLE.format(model=vendor.MODEL))
    (project := tmp_path / "project").mkdir()
    with fake_model(RULES) as model:
        env = clean_environment(tmp_path, model.url)
        env |= vendor.point_at(model.url, Path(env["HOME"]))
        cli = CleanCli(relay.home, relay.variables | env)
        run = cli.json("run", flow, "--provider", name, "--billing", "api", cwd=project)
        last_call = model.requests[-1]

    assert run["handoffs"] == {"count": {"n": 3}}
    assert Path(run["artifacts"]["told.md"]).read_text() == "Three cafés."
    assert "COUNT" in str(last_call["body"]), "the conversation was not continued"
    attempts = [attempt for step in run["steps"].values() for attempt in step["history"]]
    assert [attempt["status"] for attempt in attempts] == ["failed", "succeeded", "succeeded"]
    assert [attempt["usage"]["output_tokens"] for attempt in attempts] == [20, 20, 20]
    assert all(attempt["cost_usd"] > 0 for attempt in attempts)
    assert list(project.iterdir()) == []
