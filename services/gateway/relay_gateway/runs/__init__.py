"""Runs and pushed flows in the gateway.

Start with `actions`, which starts and controls a run by sending commands to the orchestrator.
`routes` exposes the actions over HTTP, and `queries` lists runs and costs. Runs have no MCP tools.
"""
