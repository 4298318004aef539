"""The read models of Relays."""

from alembic import op

revision = "0003"
down_revision = "0002"

TABLES = """
CREATE TABLE relays (
    stream varchar PRIMARY KEY,
    position bigint,
    workspace varchar,
    id varchar,
    title varchar,
    agent_a varchar,
    agent_b varchar,
    status varchar,
    stalled boolean,
    round_limit integer,
    created_at timestamptz
);
CREATE INDEX relays_newest ON relays (position);
CREATE INDEX relays_newest_in_workspace ON relays (workspace, position);
CREATE TABLE relay_turns (
    stream varchar,
    turn integer,
    seat varchar NOT NULL,
    message varchar NOT NULL,
    questions json NOT NULL,
    answers json NOT NULL,
    converged boolean NOT NULL,
    time timestamptz NOT NULL,
    PRIMARY KEY (stream, turn)
)
"""


def upgrade() -> None:
    for statement in TABLES.split(";"):
        op.get_bind().exec_driver_sql(statement)
