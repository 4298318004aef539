"""The gateway: authenticates, turns requests into commands, and reads projections."""
