"""The rules of workspaces and their tokens. The gateway decides with them.

Both deciders are small, so each is one module: `workspace` and `tokens`.
"""
