import pytest

from relay_host.processes.guardian import Guardian
from tests.support.processes import Host, new_owner


@pytest.fixture
async def host(tmp_path):
    async with Guardian(new_owner()) as guardian:
        yield Host(guardian, tmp_path)
