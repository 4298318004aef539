"""The console's sign-in, and what keeps its list of runs quick."""

from alembic import op

revision = "0005"
down_revision = "0004"

TABLES = """
CREATE TABLE console_passes (digest text PRIMARY KEY, expires_at timestamptz NOT NULL);
CREATE INDEX runs_by_status ON runs (workspace, status, position);
CREATE INDEX runs_by_flow ON runs (workspace, flow, position);
CREATE INDEX runs_by_flow_and_status ON runs (workspace, flow, status, position);
CREATE TABLE hourly_costs (
    workspace varchar,
    hour timestamptz,
    nano_usd bigint NOT NULL,
    PRIMARY KEY (workspace, hour)
);
INSERT INTO hourly_costs
SELECT split_part(stream, '/', 3), date_trunc('hour', time, 'UTC'), sum(nano_usd)
FROM costs, json_to_recordset(spend) AS s (cost_usd float8),
     CAST(round(cost_usd * 1e9::float8) AS bigint) AS nano_usd
WHERE nano_usd <> 0
GROUP BY 1, 2
"""


def upgrade() -> None:
    for statement in TABLES.split(";"):
        op.get_bind().exec_driver_sql(statement)
