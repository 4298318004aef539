"""Hosting agents."""
