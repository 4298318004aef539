"""Events in the gateway: those that come in from outside, and the log as it goes out.

Start with `actions`. An event that comes in is read by `parsing`, or by `hooks` if another system
signed it, and is then stored by `intake`. `routes` is the HTTP API. Events have no MCP tools.
"""
