"""The console's list of runs, with few runs and with many.

It reads only read models, so the runs are written straight into those, spread over 30 days.
"""

import time
from contextlib import contextmanager
from statistics import median

from tests.support.console import signed_in
from tests.support.stacks import scratch_cli

FEW, MANY, REQUESTS, WORKSPACE = 1000, 100_000, 40, "console"
VIEWS = {
    "all": "",
    "by status": "?status=failed",
    "by flow": "?flow=flow-1",
    "by both, with no match": "?status=paused&flow=flow-2",
    "cost over 30 days": "?period=month",
}
FILL = """
WITH made AS (
    INSERT INTO runs
    SELECT 'run/r' || n || '/{workspace}', n, '{workspace}', 'r' || n, 'flow-' || n % 7, 'claude',
           CASE WHEN n % 10 = 0 THEN 'failed' WHEN n % 7 = 3 THEN 'paused' ELSE 'succeeded' END,
           3, at, at + interval '1 minute'
    FROM generate_series(1, {runs}) n, LATERAL (SELECT now() - n % 720 * interval '1h') t (at)
    RETURNING stream, started_at
), attempts AS (
    SELECT stream, started_at, 's' || n AS step FROM made, generate_series(1, 3) n
), steps AS (
    INSERT INTO steps SELECT stream, step, 'succeeded', 1 FROM attempts
), costs AS (
    INSERT INTO costs SELECT stream, step, 1, '{spend}', started_at FROM attempts
)
INSERT INTO hourly_costs
SELECT '{workspace}', date_trunc('hour', started_at), count(*) * 1e7 FROM attempts GROUP BY 2
"""
SPEND = (
    '[{"model": "small", "cost_usd": 0.01, "estimated": false, "usage": {"input_tokens": 9, '
    '"output_tokens": 9, "cache_read_tokens": 0, "cache_creation_tokens": 0}}]'
)


def measure(bench):
    with stack_with(bench, FEW) as few, stack_with(bench, MANY) as many:
        for view, query in VIEWS.items():
            befores, afters = zip(
                *(one_round(query, few, many) for _ in range(bench.rounds)), strict=True
            )
            bench.figure(f"Runs page, {view}, {FEW:,} runs", befores, "ms")
            bench.figure(f"Runs page, {view}, {MANY:,} runs", afters, "ms")
            ratios = [after / before for before, after in zip(befores, afters, strict=True)]
            bench.figure(f"Runs page, {view}: many over few", ratios, "x", at_most=2)


@contextmanager
def stack_with(bench, runs):
    with scratch_cli(bench.folder / f"{runs} runs") as cli:
        cli.json("up")
        cli.sql(FILL.format(workspace=WORKSPACE, spend=SPEND, runs=runs))
        cli.sql("ANALYZE")
        with cli.http() as http:
            http.headers["X-Relay-Workspace"] = WORKSPACE
            with signed_in(http) as console:
                yield console


def one_round(query, *consoles):
    """The stacks take turns, so that whatever else the machine does slows both alike."""
    times = [[milliseconds(console, query) for console in consoles] for _ in range(REQUESTS)]
    return [median(of_one) for of_one in zip(*times, strict=True)]


def milliseconds(console, query):
    began = time.perf_counter()
    page = console.get(f"runs{query}").raise_for_status().text
    took = time.perf_counter() - began
    assert page.count('<tr id="run-') == (0 if "paused" in query else 50)
    assert "Cost over time" in page
    return 1000 * took
