"""The oldest release that may use the database.

A later migration raises it when it removes something that an earlier release still needs.
"""

from alembic import op

revision = "0007"
down_revision = "0006"

TABLES = """
CREATE TABLE oldest_release (release text NOT NULL);
CREATE UNIQUE INDEX oldest_release_has_one_row ON oldest_release ((true));
INSERT INTO oldest_release VALUES ('0.1.0')
"""


def upgrade() -> None:
    for statement in TABLES.split(";"):
        op.get_bind().exec_driver_sql(statement)
