"""Runs and pushed flows in the gateway.

Start with `actions`, which starts and controls a run by sending commands to the orchestrator.
`routes` exposes the actions over HTTP, `queries` lists runs and costs, and `store` keeps the
environments of runs. Runs have no MCP tools.
"""
