"""Processes, vendor CLIs, providers, and the execution of steps."""
