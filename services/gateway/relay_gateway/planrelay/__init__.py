"""What routes and tools do with Relays."""
