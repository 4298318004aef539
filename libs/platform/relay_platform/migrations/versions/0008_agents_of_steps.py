"""Which agents work for a step, so that their cost is not counted twice."""

from alembic import op

revision = "0008"
down_revision = "0007"

# The data is matched as text, since Postgres refuses JSON that holds a NUL.
TABLES = """
ALTER TABLE agents ADD in_step boolean;
UPDATE agents a SET in_step = convert_from(data, 'UTF8') ~ '"keeper":"(?!keeper:)'
FROM events e WHERE (e.stream, e.version) = (a.stream COLLATE "C", 1)
"""


def upgrade() -> None:
    for statement in TABLES.split(";"):
        op.get_bind().exec_driver_sql(statement)
