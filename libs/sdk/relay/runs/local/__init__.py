"""Runs in the caller's process, with the same decider and executors as on the services."""
