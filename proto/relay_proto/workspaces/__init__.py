"""A workspace as one file."""
