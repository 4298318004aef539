"""The HTTP headers that the gateway and its clients agree on, and how clients reach loopback."""

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
UNPROXIED = dict.fromkeys(("all://127.0.0.1", "all://localhost", "all://[::1]"))
"""The `mounts` that keep an HTTP client's loopback requests from a proxy.

A proxy has a loopback of its own, and would see the token.
"""

WORKSPACE = "X-Relay-Workspace"
IDEMPOTENCY_KEY = "Idempotency-Key"
KEY_PATTERN = "[!-~]{1,200}"
POSITION_PATTERN = "[0-9]{1,18}"
POSITION = "Relay-Position"
"""On a response, a position in the log.

On a request for a list, the position that the read models must reach before the list is read.
"""
LATEST = "latest"
"""A value of `POSITION`: the end of the log when the request arrives."""
NEXT_OFFSET = "Relay-Next-Offset"
"""On a piece of an attempt's output, the offset of the next piece. The last piece has none."""
