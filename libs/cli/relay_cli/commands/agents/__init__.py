"""The commands for live agents.

Start at `spawn`. `control` lists, reads, awaits and releases agents, `attach` joins an agent's
terminal, and `mcp_config` admits a guest that the user starts.
"""
