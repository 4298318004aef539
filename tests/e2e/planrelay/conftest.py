import pytest


@pytest.fixture
def http(relay):
    with relay.http() as client:
        client.headers["X-Relay-Workspace"] = relay.variables["RELAY_WORKSPACE"]
        yield client
