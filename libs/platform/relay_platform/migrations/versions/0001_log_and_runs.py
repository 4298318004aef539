"""The log, what stands beside it, and the read models of runs."""

from alembic import op

revision = "0001"
down_revision = None

LOG = """
CREATE TABLE events (
    position bigint PRIMARY KEY,
    stream text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    type text NOT NULL,
    schema_version smallint NOT NULL,
    workspace text NOT NULL GENERATED ALWAYS AS (split_part(stream, '/', 3)) STORED,
    time timestamptz NOT NULL,
    command_id text NOT NULL,
    actor text NOT NULL,
    traceparent text NOT NULL,
    imported boolean NOT NULL DEFAULT false,
    data bytea NOT NULL,
    UNIQUE (stream, version)
);
CREATE TABLE streams (
    stream text COLLATE "C" PRIMARY KEY,
    version integer NOT NULL,
    wake_at timestamptz,
    holders text[] NOT NULL,
    closed boolean NOT NULL,
    resting boolean NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX streams_due ON streams (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX streams_active ON streams (stream) WHERE NOT resting;
CREATE TABLE commands (
    workspace text COLLATE "C",
    actor text COLLATE "C",
    id text COLLATE "C",
    digest text NOT NULL,
    answer bytea NOT NULL,
    position bigint NOT NULL,
    time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (workspace, actor, id)
);
CREATE INDEX commands_age ON commands USING brin (time);
CREATE TABLE snapshots (
    stream text COLLATE "C" PRIMARY KEY,
    version integer NOT NULL,
    shape text NOT NULL,
    state bytea NOT NULL
);
CREATE TABLE secrets (stream text COLLATE "C" PRIMARY KEY, sealed text NOT NULL);
CREATE TABLE blobs (
    workspace text COLLATE "C",
    sha256 text COLLATE "C",
    size bigint NOT NULL,
    put_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (workspace, sha256)
);
CREATE TABLE blob_chunks (
    workspace text COLLATE "C",
    sha256 text COLLATE "C",
    number integer,
    data bytea NOT NULL,
    PRIMARY KEY (workspace, sha256, number)
);
CREATE TABLE leases (
    holder text PRIMARY KEY,
    node text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE TABLE subscribers (name text PRIMARY KEY, position bigint NOT NULL);
INSERT INTO subscribers VALUES ('read_models', 0), ('publisher', 0);
CREATE TABLE parked_events (
    subscriber text,
    position bigint,
    error text NOT NULL,
    PRIMARY KEY (subscriber, position)
)
"""

APPEND_ONLY = (
    """
    CREATE FUNCTION refuse_update() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE 'Events are never updated. Append a new one, or add an upcaster.';
    END $$
    """,
    "CREATE TRIGGER never_updated BEFORE UPDATE ON events EXECUTE FUNCTION refuse_update()",
)

# A group commit. Each `c_` array has a row for each command, and the rows of the `s_` (streams),
# `e_` (events) and `b_` (blobs) arrays name their command by its number there, from 1.
#
# The lock is held until the commit, so positions become visible in order. It is taken in a
# statement of its own, so that the next one's snapshot has all that the last holder wrote.
APPEND = """
CREATE FUNCTION append(
    c_workspace text[], c_actor text[], c_id text[], c_digest text[], c_answer bytea[],
    c_traceparent text[], c_time timestamptz[], c_woken boolean[],
    s_command integer[], s_stream text[], s_expected integer[], s_version integer[],
    s_wake_at timestamptz[], s_holders text[], s_closed boolean[], s_resting boolean[],
    s_sealed text[],
    e_command integer[], e_stream text[], e_version integer[], e_type text[],
    e_schema smallint[], e_data bytea[],
    b_command integer[], b_sha256 text[]
) RETURNS TABLE (verdicts text[], head bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(7365290001);

    WITH refusals AS (
        SELECT n::integer AS command, 'repeat' AS verdict
        FROM unnest(c_workspace, c_actor, c_id) WITH ORDINALITY AS c (workspace, actor, id, n)
        WHERE (SELECT true FROM commands k
               WHERE (k.workspace, k.actor, k.id) = (c.workspace, c.actor, c.id))
        UNION ALL
        SELECT command, 'conflict'
        FROM unnest(s_command, s_stream, s_expected) AS s (command, stream, expected)
        WHERE expected <> coalesce((SELECT version FROM streams t WHERE t.stream = s.stream), 0)
        UNION ALL
        SELECT command, 'blob_missing'
        FROM unnest(b_command, b_sha256) AS b (command, sha256)
        WHERE (SELECT true FROM blobs t
               WHERE (t.workspace, t.sha256) = (c_workspace[command], b.sha256)) IS NULL
    )
    SELECT array_agg(
               (SELECT max(verdict) FROM refusals WHERE command = n) ORDER BY n
           ),
           (SELECT coalesce(max(position), 0) FROM events)
    INTO verdicts, head
    FROM generate_subscripts(c_id, 1) AS n;

    WITH new_events AS (
        INSERT INTO events (position, stream, version, type, schema_version, time, command_id,
                            actor, traceparent, data)
        SELECT head + row_number() OVER (ORDER BY n), stream, version, type, schema_version,
               c_time[command], c_id[command], c_actor[command], c_traceparent[command], data
        FROM unnest(e_command, e_stream, e_version, e_type, e_schema, e_data) WITH ORDINALITY
             AS e (command, stream, version, type, schema_version, data, n)
        WHERE verdicts[command] IS NULL
        RETURNING position
    ), new_head AS (
        SELECT head + count(*) AS position FROM new_events
    ), changed AS (
        SELECT *
        FROM unnest(s_command, s_stream, s_version, s_wake_at, s_holders, s_closed, s_resting,
                    s_sealed)
             AS s (command, stream, version, wake_at, holders, closed, resting, sealed)
        WHERE verdicts[command] IS NULL
    ), new_streams AS (
        -- Only a wake-up may put a wake-up off, or a busy stream would never get one.
        INSERT INTO streams
        SELECT stream, version,
               CASE WHEN c_woken[command] OR wake_at IS NULL THEN wake_at
                    ELSE least(wake_at, (SELECT wake_at FROM streams t WHERE t.stream = s.stream))
               END,
               string_to_array(holders, ' '), closed, resting
        FROM changed s
        ON CONFLICT (stream) DO UPDATE SET version = excluded.version, wake_at = excluded.wake_at,
                                           holders = excluded.holders, closed = excluded.closed,
                                           resting = excluded.resting
    ), new_secrets AS (
        INSERT INTO secrets
        SELECT stream, sealed FROM changed WHERE sealed IS NOT NULL AND NOT closed
        ON CONFLICT (stream) DO UPDATE SET sealed = excluded.sealed
    ), old_secrets AS (
        DELETE FROM secrets WHERE stream = ANY (ARRAY(SELECT stream FROM changed WHERE closed))
    ), new_commands AS (
        INSERT INTO commands (workspace, actor, id, digest, answer, position)
        SELECT workspace, actor, id, digest, answer, (SELECT position FROM new_head)
        FROM unnest(c_workspace, c_actor, c_id, c_digest, c_answer) WITH ORDINALITY
             AS c (workspace, actor, id, digest, answer, n)
        WHERE verdicts[n] IS NULL AND NOT c_woken[n]
    )
    SELECT position INTO head FROM new_head;

    RETURN NEXT;
END $$
"""

READ_MODELS = """
CREATE TABLE runs (
    stream varchar PRIMARY KEY,
    position bigint,
    workspace varchar,
    run_id varchar,
    flow varchar,
    provider varchar,
    status varchar,
    steps_total integer,
    started_at timestamptz,
    ended_at timestamptz
);
CREATE INDEX runs_newest ON runs (position);
CREATE INDEX runs_newest_in_workspace ON runs (workspace, position);
CREATE TABLE steps (
    stream varchar,
    step varchar,
    status varchar,
    attempts integer,
    PRIMARY KEY (stream, step)
);
CREATE TABLE checkpoints (
    stream varchar,
    version integer,
    step varchar NOT NULL,
    status varchar NOT NULL,
    time timestamptz NOT NULL,
    PRIMARY KEY (stream, version)
);
CREATE TABLE costs (
    stream varchar,
    step varchar,
    attempt integer,
    spend json NOT NULL,
    time timestamptz NOT NULL,
    PRIMARY KEY (stream, step, attempt)
)
"""


def upgrade() -> None:
    for statement in (*LOG.split(";"), *APPEND_ONLY, APPEND, *READ_MODELS.split(";")):
        op.get_bind().exec_driver_sql(statement)
