"""An edit of anything that a validator uses changes its digest, so that a fork runs it again."""

import pytest

from relay.runs.loader import load_flow
from relay_flows.schemas.value_type import validators_digest

FLOW = """
import functools, re
from typing import Annotated
from pydantic import AfterValidator, HttpUrl
from relay import define_flow, step
import rules
from rules import allowed

def at_most(limit):
    return lambda value: value <= limit

PATTERN = re.compile("a{LIMIT}")
schema = tuple[HttpUrl, Annotated[int, AfterValidator(CHECK)]]
flow = define_flow(
    name="f", version="1",
    steps={"a": step.script(run="true", output={"handoff": "a", "schema": schema})},
)
"""


@pytest.mark.parametrize(
    "check",
    [
        "at_most(LIMIT)",
        "lambda value, limit=LIMIT: value <= limit",
        "functools.partial(lambda limit, value: value <= limit, LIMIT)",
        "lambda value: PATTERN.match(value)",
        "lambda value: allowed(value)",
        "lambda value: rules.allowed(value)",
    ],
)
def test_an_edit_changes_the_digest_and_a_copy_does_not(tmp_path, check):
    def digest(name, limit):
        (folder := tmp_path / name).mkdir()
        (folder / "flow.py").write_text(FLOW.replace("CHECK", check).replace("LIMIT", limit))
        (folder / "rules.py").write_text(f"def allowed(value):\n    return value <= {limit}\n")
        [(_, typed)] = load_flow(folder).output_types()
        return validators_digest(typed)

    assert digest("first", "1") == digest("copy", "1") != digest("edited", "2")
