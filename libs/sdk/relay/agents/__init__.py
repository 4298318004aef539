"""Agents: spawning them from Python, steering them, and hearing what they do.

Start reading at `agent_relay`, the API that users call, and `handle`, which has the `Agent` that it
returns. An open `AgentRelay` holds a `group` of agents, and calls `listeners` through `callbacks`.
`options` builds the request for a spawn, and `client` has the gateway's routes.
"""
