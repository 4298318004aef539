"""The run decider."""
