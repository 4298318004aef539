"""The database's schema, as Alembic migrations in `versions/`.

Start with `schema.py`, which every service calls at its start. To apply the migrations without a
service, run `python -m relay_platform.migrations`.
"""
