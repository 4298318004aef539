"""The contracts of workspaces, which keep projects' data apart, and of tokens, exports and prunes.

Start with `events.py`. The file that `relay export` writes is described in `export_format.py`.
"""
