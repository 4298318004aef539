import json

import pytest

from relay_domain.agents.mcp_clients import config_of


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
    server = json.loads(config_of(client, "http://gateway/mcp", "agent.t"))[key]["relay"]
    assert server[field] == "http://gateway/mcp"
    assert server["headers"] == {"Authorization": "Bearer agent.t"}
