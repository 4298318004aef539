"""Spawning agents, and talking to them, from Python."""
