"""PlanRelay in the gateway.

Start with `queries`, which reads a Relay from the log, and `actions`, which sends commands to the
planrelay service. `invitations` leads from a new Relay to a seat's token. `routes` and `tools`
expose all three over HTTP and MCP.
"""
