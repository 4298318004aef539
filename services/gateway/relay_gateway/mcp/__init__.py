"""The MCP server at `/mcp`, through which agents and seats call Relay.

The tools themselves are in each feature's `tools` module. Start with `tool`, which defines what a
tool is, and then `server`. `endpoint` loads the server on first use.
"""
