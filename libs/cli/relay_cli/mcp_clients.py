"""How each MCP client is told of Relay's server."""

import json
from typing import Literal

McpClient = Literal["claude", "codex", "gemini", "opencode", "cursor", "vscode"]

FILES: dict[McpClient, str] = {
    "claude": ".mcp.json",
    "codex": "~/.codex/config.toml",
    "gemini": "~/.gemini/settings.json",
    "opencode": "opencode.json",
    "cursor": ".cursor/mcp.json",
    "vscode": ".vscode/mcp.json",
}


def config_of(client: McpClient, url: str, token: str) -> str:
    """The text of its file. The token is in it, since an editor has no shell to export one."""
    bearer = f"Bearer {token}"
    if client == "codex":
        return (
            f"[mcp_servers.relay]\nurl = {json.dumps(url)}\n"
            f"http_headers = {{ Authorization = {json.dumps(bearer)} }}\n"
        )
    shapes: dict[McpClient, tuple[str, dict[str, object]]] = {
        "claude": ("mcpServers", {"type": "http", "url": url}),
        "gemini": ("mcpServers", {"httpUrl": url}),
        "opencode": ("mcp", {"type": "remote", "url": url, "oauth": False}),
        "cursor": ("mcpServers", {"url": url}),
        "vscode": ("servers", {"type": "http", "url": url}),
    }
    key, server = shapes[client]
    relay = {**server, "headers": {"Authorization": bearer}}
    return json.dumps({key: {"relay": relay}}, indent=2) + "\n"
