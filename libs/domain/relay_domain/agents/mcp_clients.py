"""How each MCP client is told of Relay's server."""

import json
import re
from typing import Any, Literal

McpClient = Literal["claude", "codex", "gemini", "opencode", "cursor", "vscode"]

FILES: dict[McpClient, str] = {
    "claude": ".mcp.json",
    "codex": "~/.codex/config.toml",
    "gemini": "~/.gemini/settings.json",
    "opencode": "opencode.json",
    "cursor": ".cursor/mcp.json",
    "vscode": ".vscode/mcp.json",
}


def client_named(name: str) -> McpClient | None:
    """From what people call it, such as `Claude Code` or `VS Code`. An editor outranks a model."""
    letters = re.sub("[^a-z]", "", name.lower()).replace("visualstudio", "vs")
    return next((client for client in reversed(FILES) if client in letters), None)


def entry_of(client: McpClient | None, url: str, token: str) -> tuple[str, dict[str, Any]]:
    """The key under which it lists servers, and ours. An editor has no shell to export a token."""
    headers = {"Authorization": f"Bearer {token}"}
    match client:
        case "codex":
            return "mcp_servers", {"url": url, "http_headers": headers}
        case "gemini":
            return "mcpServers", {"httpUrl": url, "headers": headers}
        case "opencode":
            return "mcp", {"type": "remote", "url": url, "oauth": False, "headers": headers}
        case "cursor":
            return "mcpServers", {"url": url, "headers": headers}
    key = "servers" if client == "vscode" else "mcpServers"
    return key, {"type": "http", "url": url, "headers": headers}


def config_of(client: McpClient | None, url: str, token: str, server: str = "relay") -> str:
    """The text of its file. With no client, the form that most of them take."""
    key, entry = entry_of(client, url, token)
    if client == "codex":
        return (
            f"[{key}.{server}]\nurl = {json.dumps(url)}\n"
            f"http_headers = {{ Authorization = {json.dumps(f'Bearer {token}')} }}\n"
        )
    return json.dumps({key: {server: entry}}, indent=2) + "\n"
