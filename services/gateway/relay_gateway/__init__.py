"""The gateway: the service that clients, agents and browsers talk to.

It authenticates each request, turns it into a command for another service, and reads the log and
the read models. Each of the six features is a package here, with its logic in `actions` and
`queries`, its HTTP API in `routes`, and its MCP tools, if it has any, in `tools`.

Start with `service`, which puts the app together, and `calls`, which every action uses.
"""
