"""Agents in the gateway.

Start with `actions`, which sends commands to the spawners, and `queries`, which finds and describes
agents. `routes` and `tools` expose both over HTTP and MCP.

The gateway folds an agent's stream itself, so a wait needs no spawner. An agent and its name are
stored in one append.
"""
