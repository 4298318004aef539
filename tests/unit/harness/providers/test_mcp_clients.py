import json

import pytest

from relay_domain.agents.mcp_clients import find_client
from relay_harness.providers.registry import mcp_clients


@pytest.mark.parametrize(
    ("client", "key", "field"),
    [
        ("claude", "mcpServers", "url"),
        ("cursor", "mcpServers", "url"),
        ("gemini", "mcpServers", "httpUrl"),
        ("opencode", "mcp", "url"),
        ("vscode", "servers", "url"),
    ],
)
def test_each_client_finds_the_url_and_the_token_where_it_looks(client, key, field):
    config = find_client(client, mcp_clients()).config("http://gateway/mcp", "agent.t")
    server = json.loads(config)[key]["relay"]
    assert server[field] == "http://gateway/mcp"
    assert server["headers"] == {"Authorization": "Bearer agent.t"}
