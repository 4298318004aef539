"""Imports, and pruning.

Each function takes the lock of `append`, and is one autocommitted statement for the same reason.
"""

from alembic import op

revision = "0006"
down_revision = "0005"

IMPORTS = """
CREATE TABLE imports (
    workspace text COLLATE "C" PRIMARY KEY,
    checksum text NOT NULL,
    request text NOT NULL,
    stored bigint NOT NULL DEFAULT 0,
    finished boolean NOT NULL DEFAULT false
)
"""

# The next rows of an import: streams (`s_`), then events (`e_`). It gives the head of the log, or
# null if another request has stored them.
IMPORT_ROWS = """
CREATE FUNCTION import_rows(
    target text, stored_before bigint,
    s_stream text[], s_version integer[], s_closed boolean[], s_resting boolean[],
    e_stream text[], e_version integer[], e_type text[], e_schema smallint[], e_time timestamptz[],
    e_command text[], e_actor text[], e_traceparent text[], e_data bytea[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    head bigint;
BEGIN
    UPDATE imports SET stored = stored + cardinality(s_stream) + cardinality(e_stream)
    WHERE workspace = target AND stored = stored_before;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    PERFORM pg_advisory_xact_lock(7365290001);
    SELECT coalesce(max(position), 0) INTO head FROM events;
    INSERT INTO streams (stream, version, closed, resting, holders)
    SELECT *, '{}' FROM unnest(s_stream, s_version, s_closed, s_resting);
    INSERT INTO events (stream, version, type, schema_version, time, command_id, actor,
                        traceparent, data, position, imported)
    SELECT stream, version, type, schema_version, time, command, actor, traceparent, data,
           head + n, true
    FROM unnest(e_stream, e_version, e_type, e_schema, e_time, e_command, e_actor, e_traceparent,
                e_data) WITH ORDINALITY
         AS e (stream, version, type, schema_version, time, command, actor, traceparent, data, n);
    RETURN head + cardinality(e_stream);
END $$
"""

# A workspace's own stream does not travel. If this is its first use, that must fire nothing either.
FINISH_IMPORT = """
CREATE FUNCTION finish_import(target text, finisher text, trace text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE imports SET finished = true, request = finisher WHERE workspace = target;
    PERFORM pg_advisory_xact_lock(7365290001);
    WITH made AS (
        INSERT INTO streams (stream, version, holders, closed, resting)
        VALUES (concat_ws('/', 'workspace', target, target), 1, '{}', false, false)
        ON CONFLICT DO NOTHING RETURNING stream
    )
    INSERT INTO events (position, stream, version, type, schema_version, time, command_id, actor,
                        traceparent, imported, data)
    SELECT (SELECT coalesce(max(position), 0) + 1 FROM events), stream, 1,
           'relay.workspace.created', 1, now(), 'import', 'import', trace, true, '{}'
    FROM made;
END $$
"""

# The slow part comes before the lock, unseen. Under the lock, a stream that has grown since it was
# chosen undoes it all. A tombstone goes above every position that is deleted, so none comes again.
PRUNE_STREAMS = """
CREATE FUNCTION prune_streams(
    keys text[], versions integer[], command text, who text, trace text
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    head bigint;
    buried integer;
BEGIN
    WITH gone AS (
        DELETE FROM events WHERE stream = ANY (keys) RETURNING position
    ), unparked AS (
        DELETE FROM parked_events WHERE position IN (SELECT position FROM gone)
    )
    SELECT max(position) INTO head FROM gone;
    DELETE FROM outputs WHERE stream = ANY (keys);
    DELETE FROM snapshots WHERE stream = ANY (keys);

    PERFORM pg_advisory_xact_lock(7365290001);
    SELECT greatest(head, max(position)) INTO head FROM events;
    WITH unchanged AS (
        UPDATE streams s SET version = s.version + 1
        FROM unnest(keys, versions) WITH ORDINALITY AS chosen (stream, version, n)
        WHERE (s.stream, s.version) = (chosen.stream, chosen.version)
        RETURNING s.stream, s.version, n
    )
    INSERT INTO events (position, stream, version, type, schema_version, time, command_id, actor,
                        traceparent, data)
    SELECT head + n, stream, version, 'relay.stream.pruned', 1, now(), command, who, trace, '{}'
    FROM unchanged;
    GET DIAGNOSTICS buried = ROW_COUNT;
    IF buried < cardinality(keys) THEN
        RAISE serialization_failure USING MESSAGE = 'A stream has grown since it was chosen.';
    END IF;
    RETURN head + buried;
END $$
"""

# The blobs that a workspace's events name, between two positions. It goes by the text, so that it
# needs no event's shape, and errs towards keeping. A fork's keepsake names blobs in its turn.
NAMED_BLOBS = r"""
CREATE FUNCTION named_blobs(target text, after bigint, until bigint)
RETURNS TABLE (stream text, sha256 text) LANGUAGE sql STABLE AS $$
    SELECT e.stream, found[1]
    FROM events e,
    LATERAL (
        SELECT e.data
        UNION ALL
        SELECT string_agg(c.data, '' ORDER BY c.number) FROM blob_chunks c
        WHERE e.type = 'relay.run.started' AND c.workspace = target
          AND c.sha256 = substring(encode(e.data, 'escape') FROM '"keepsake":\{"blob":"(\w+)"')
    ) AS naming (data),
    regexp_matches(encode(naming.data, 'escape'), '"blob\\*":\\*"([0-9a-f]+)', 'g') AS found
    WHERE e.position > after AND e.position <= until AND e.workspace = target
      AND position('"blob' IN e.data) > 0
$$
"""

# Nothing named the candidates up to the position `since`. A put makes its blob young under the
# row's lock, so it either saves the blob or finds it gone and stores it anew. An append looks for
# its blobs under the log's lock, so it is either seen here, or finds them gone and is refused.
SWEEP_BLOBS = """
CREATE FUNCTION sweep_blobs(
    target text, candidates text[], put_before timestamptz, since bigint,
    OUT swept text[], OUT bytes bigint
) LANGUAGE plpgsql AS $$
DECLARE
    head bigint := (SELECT coalesce(max(position), 0) FROM events);
BEGIN
    WITH gone AS (
        DELETE FROM blobs
        WHERE workspace = target AND sha256 = ANY (candidates) AND put_at < put_before
          AND sha256 NOT IN (SELECT sha256 FROM named_blobs(target, since, head))
        RETURNING sha256, size
    )
    SELECT coalesce(array_agg(sha256), '{}'), coalesce(sum(size), 0) INTO swept, bytes FROM gone;
    DELETE FROM blob_chunks WHERE workspace = target AND sha256 = ANY (swept);

    PERFORM pg_advisory_xact_lock(7365290001);
    IF EXISTS (SELECT FROM named_blobs(target, head, (SELECT max(position) FROM events))
               WHERE sha256 = ANY (swept)) THEN
        RAISE serialization_failure USING MESSAGE = 'A blob has just been named.';
    END IF;
END $$
"""


def upgrade() -> None:
    for statement in (IMPORTS, IMPORT_ROWS, FINISH_IMPORT, PRUNE_STREAMS, NAMED_BLOBS, SWEEP_BLOBS):
        op.get_bind().exec_driver_sql(statement)
