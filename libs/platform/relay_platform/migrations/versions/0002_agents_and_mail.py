"""Agents' output, and the read models of agents and their mail."""

from alembic import op

revision = "0002"
down_revision = "0001"

TABLES = """
CREATE TABLE outputs (
    stream text COLLATE "C",
    start bigint,
    data bytea NOT NULL,
    PRIMARY KEY (stream, start)
);
INSERT INTO subscribers SELECT 'notices', coalesce(max(position), 0) FROM events;
CREATE TABLE agents (
    stream varchar PRIMARY KEY,
    position bigint,
    workspace varchar,
    id varchar,
    name varchar,
    cli varchar,
    runtime varchar,
    model varchar,
    status varchar,
    parent varchar,
    exit_code integer,
    spawned_at timestamptz,
    ended_at timestamptz
);
CREATE INDEX agents_newest ON agents (position);
CREATE INDEX agents_newest_in_workspace ON agents (workspace, position);
CREATE TABLE turns (
    stream varchar,
    version integer,
    status varchar NOT NULL,
    input json,
    reply json,
    error varchar,
    spend json NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    PRIMARY KEY (stream, version)
);
CREATE TABLE messages (
    workspace varchar,
    id varchar,
    position bigint NOT NULL,
    sender varchar NOT NULL,
    sender_id varchar NOT NULL,
    address varchar NOT NULL,
    thread varchar,
    mode varchar NOT NULL,
    text varchar,
    blob varchar,
    time timestamptz NOT NULL,
    PRIMARY KEY (workspace, id)
);
CREATE INDEX messages_in_order ON messages (workspace, position);
CREATE INDEX messages_by_address ON messages (workspace, address, position);
CREATE TABLE deliveries (
    workspace varchar,
    message_id varchar,
    recipient_id varchar,
    position bigint,
    recipient varchar,
    state varchar,
    reason varchar,
    resent_as varchar,
    PRIMARY KEY (workspace, message_id, recipient_id)
);
CREATE INDEX deliveries_open ON deliveries (workspace, state, recipient_id, position)
    WHERE state <> 'confirmed'
"""


def upgrade() -> None:
    for statement in TABLES.split(";"):
        op.get_bind().exec_driver_sql(statement)
