"""The `relay` command, the local stack and the bundled flows."""
