"""Child processes that end with their attempt, and with their spawner."""
