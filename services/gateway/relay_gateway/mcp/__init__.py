"""What an agent can do through MCP."""
