"""Formats in an output are checked even if nothing imports the flow."""

import json
from datetime import date
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import BeforeValidator

from relay import create_orchestrator, define_flow, step


async def run_printing(value, schema, folder):
    output = {"handoff": "value", "schema": schema}
    text = value if isinstance(value, str) else json.dumps(value)
    steps = {"print": step.script(run=["echo", text], output=output)}
    flow = define_flow(name="formats", version="1", steps=steps)
    return await create_orchestrator(run_dir=folder / "runs").run(flow, cwd=folder)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (list[date | None], ["2026-02-28", None], ["2026-02-30"]),
        (UUID, str(UUID(int=1)), "one"),
        ({"type": "string", "format": "date-time"}, "2026-02-28T10:00:00Z", "soon"),
    ],
)
async def test_a_value_that_is_not_in_its_format_is_refused(tmp_path, schema, good, bad):
    assert (await run_printing(good, schema, tmp_path)).handoffs == {"value": good}
    assert (await run_printing(bad, schema, tmp_path)).error.code == "HANDOFF_SCHEMA"


async def test_a_type_with_a_validator_judges_its_own_formats(tmp_path):
    lenient = Annotated[date, BeforeValidator(lambda text: text.replace("/", "-"))]
    assert (await run_printing("2026/02/28", lenient, tmp_path)).status == "succeeded"
