"""The spawner: the only service that starts processes."""
