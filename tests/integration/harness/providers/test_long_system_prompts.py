"""A system prompt that is longer than an argument or a variable can be."""

import pytest

from tests.support.agent_clis import AGENT_PROGRAMS

pytestmark = pytest.mark.full

LONG = f"MARK-first {'é word ' * 30_000} MARK-last"


@pytest.mark.parametrize("name", AGENT_PROGRAMS)
async def test_all_of_it_reaches_the_model(compare, name):
    vendor = compare(name)
    vendor.commit({})
    assert await vendor.step(system_prompt=LONG) == {"first", "last"}
