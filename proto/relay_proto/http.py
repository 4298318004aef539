"""The headers that mean something to the gateway, and what Relay's HTTP clients share."""

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
UNPROXIED = dict.fromkeys(("all://127.0.0.1", "all://localhost", "all://[::1]"))
"""For a client's `mounts`. A proxy has a loopback of its own, and would see the token."""

WORKSPACE = "X-Relay-Workspace"
IDEMPOTENCY_KEY = "Idempotency-Key"
KEY_PATTERN, POSITION_PATTERN = "[!-~]{1,200}", "[0-9]{1,18}"
POSITION = "Relay-Position"
"""On an answer, a place in the log. Sent with a list, the list waits until it has got that far."""
LATEST = "latest"
"""As a position: the end of the log when the request arrives."""
NEXT_OFFSET = "Relay-Next-Offset"
"""On a piece of an attempt's output: where to go on. Absent after the last piece."""
