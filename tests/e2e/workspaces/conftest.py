import pytest

from tests.support.events import Publisher


@pytest.fixture
def stack(relay):
    with relay.http() as http:
        yield Publisher(relay, http, relay.variables["RELAY_WORKSPACE"])
