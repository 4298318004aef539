"""Generates the files in `proto/`, and the docs' pages of settings and CLI commands.

It imports the services, so it lives above them. Start with `__main__.py`.
"""
