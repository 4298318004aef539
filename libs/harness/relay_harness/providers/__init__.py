"""Providers answer prompt steps. Each vendor is one module."""
