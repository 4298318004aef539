"""Runs Alembic. `ensure_schema` starts this as a process, once it has found the database behind."""

from alembic import command
from alembic.config import Config

config = Config()
config.set_main_option("script_location", "relay_platform:migrations")
command.upgrade(config, "head")
