"""The contracts between Relay's parts: commands, events, errors and subjects."""

__version__ = "0.2.0"
