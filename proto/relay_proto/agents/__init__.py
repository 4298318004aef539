"""Spawned agents."""
