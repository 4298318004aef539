"""Messages and channels in the gateway.

Start with `actions`, which sends commands to the router. `queries` reads messages from the read
models, and `routes` and `tools` expose both over HTTP and MCP.
"""
