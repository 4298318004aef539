"""The `headless` runtime: an agent has no terminal, and speaks a protocol over pipes.

Start with `base.py`. `acp.py` speaks the Agent Client Protocol, and `json_lines.py` is the base for
a vendor's own protocol.
"""
