"""Messages between agents, people and programs."""
