"""Workspaces, as a caller sees them.

`selection` works out which workspace a caller is in, and `backup` exports, imports and prunes one.
"""
