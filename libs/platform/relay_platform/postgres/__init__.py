"""Connections to Postgres, and the tables that are outside the event log.

Start with `database.py`, which makes the pool. `url.py` and `channel_binding.py` add what asyncpg
lacks of libpq. The tables are in `leases.py`, `vault.py` and `outputs.py`.
"""
