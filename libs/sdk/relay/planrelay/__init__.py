"""Relays from Python: as their owner, or from a seat."""
