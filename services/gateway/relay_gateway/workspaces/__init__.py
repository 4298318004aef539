"""Workspaces in the gateway: their tokens, their blobs, and their export, import and prune.

Start with `actions`, and then `backup`. An import checks its file with `export_validator`, and ends
what cannot travel with `interrupted_work`. `routes` is the HTTP API. There are no MCP tools.
"""
