"""Generates the files in `proto/`, and the docs' page of settings, from the models.

It imports the services, so it lives above them. Start with `__main__.py`.
"""
