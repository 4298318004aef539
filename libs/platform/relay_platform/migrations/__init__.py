"""Alembic migrations. `python -m relay_platform.migrations` applies them."""
