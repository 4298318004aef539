"""What waits for events, and how far each webhook has got."""

from alembic import op

revision = "0004"
down_revision = "0003"

TABLES = r"""
CREATE INDEX events_awaitable ON events (workspace, type, position)
    WHERE type !~ '^relay\.(attempt|body|mailbox|message|trigger|step(?!\.asked))\.';

CREATE TABLE waits (
    stream text COLLATE "C",
    step text COLLATE "C",
    workspace text NOT NULL GENERATED ALWAYS AS (split_part(stream, '/', 3)) STORED,
    type text NOT NULL,
    paths text[] NOT NULL,
    key text COLLATE "C" NOT NULL,
    since bigint NOT NULL,
    opened bigint NOT NULL,
    PRIMARY KEY (stream, step)
);
CREATE INDEX waits_by_type ON waits (workspace, type);
CREATE INDEX waits_by_key ON waits (key);
INSERT INTO subscribers SELECT 'listeners', coalesce(max(position), 0) FROM events;

CREATE TABLE webhook_cursors (
    stream text COLLATE "C" PRIMARY KEY,
    position bigint NOT NULL,
    holder text NOT NULL,
    held_until timestamptz NOT NULL,
    delivered bigint NOT NULL DEFAULT 0,
    dropped bigint NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    last_error text,
    disabled boolean NOT NULL DEFAULT false
)
"""


def upgrade() -> None:
    for statement in TABLES.split(";"):
        op.get_bind().exec_driver_sql(statement)
