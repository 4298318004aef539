"""Secrets that outlast the end of their stream: the variables that a run was given by name."""

from alembic import op

revision = "0009"
down_revision = "0008"

TABLE = """
CREATE TABLE kept_secrets (
    stream text COLLATE "C",
    command_id text,
    sealed text NOT NULL,
    put_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (stream, command_id)
)
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(TABLE)
