"""What routes and tools do with agents."""
