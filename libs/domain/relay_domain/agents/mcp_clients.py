"""How to add Relay's MCP server to the settings of a program that a person runs.

`relay mcp-config` and a Relay's invitations print these settings. Each vendor's provider declares
its own `McpClient`. Only the editors, which have no provider, are described here.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


def _http_server(url: str, headers: dict[str, str]) -> dict[str, Any]:
    return {"type": "http", "url": url, "headers": headers}


@dataclass(frozen=True)
class McpClient:
    """Where a program lists its MCP servers, and in what form. The defaults are the commonest."""

    name: str
    """The word for it on the command line. A vendor uses its provider's name."""
    title: str
    """What people call it, such as "Claude Code"."""
    file: str
    """Its settings file, in the project or under `~/`. It is JSON, unless it ends in `.toml`."""
    servers_key: str = "mcpServers"
    """The key under which the file lists servers."""
    server: Callable[[str, dict[str, str]], dict[str, Any]] = _http_server
    """Builds the entry of one server from its URL and its HTTP headers."""

    @property
    def is_toml(self) -> bool:
        """Whether the settings file is TOML."""
        return self.file.endswith(".toml")

    @property
    def project_file(self) -> str:
        """The settings file inside a project, so that two seats on one machine stay apart."""
        return self.file.removeprefix("~/")

    def entry(self, url: str, token: str) -> dict[str, Any]:
        """Return the entry for Relay's server, with the token written into it.

        The token cannot come from a variable, since an editor has no shell that could export one.
        """
        return self.server(url, {"Authorization": f"Bearer {token}"})

    def config(self, url: str, token: str, server_name: str = "relay") -> str:
        """Return the text of a settings file that lists only Relay's server."""
        entry = self.entry(url, token)
        if not self.is_toml:
            return json.dumps({self.servers_key: {server_name: entry}}, indent=2) + "\n"

        import tomlkit  # Imported late, since every command that loads a provider would wait.

        for key, value in entry.items():
            if isinstance(value, dict):  # Inline, so that the snippet is one table to paste.
                entry[key] = tomlkit.inline_table()
                entry[key].update(value)
        return tomlkit.dumps({self.servers_key: {server_name: entry}})


EDITORS = (
    McpClient(
        "cursor",
        "Cursor",
        ".cursor/mcp.json",
        server=lambda url, headers: {"url": url, "headers": headers},
    ),
    McpClient("vscode", "VS Code", ".vscode/mcp.json", servers_key="servers"),
)
UNKNOWN_CLIENT = McpClient("NAME", "", "your client's MCP settings")
"""Stands in for a client that Relay does not know, in instructions for a person."""


def find_client(description: str, clients: Sequence[McpClient]) -> McpClient | None:
    """Return the client that a person means by, say, "Claude Code" or "VS Code".

    Of several that match, the last wins. So with the editors last, "Cursor (Claude)" is Cursor.
    """
    letters = _letters(description).replace("visualstudio", "vs")
    return next((client for client in reversed(clients) if _letters(client.name) in letters), None)


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())
