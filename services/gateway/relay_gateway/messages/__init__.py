"""What routes and tools do with messages."""
