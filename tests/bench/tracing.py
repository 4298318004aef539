"""What exporting traces costs. Rounds with and without it alternate, each on a fresh start."""

import time
from statistics import median

from tests.bench.flows import AT_ONCE, RUNS, STEPS, WARM_UP_RUNS, chain, timed
from tests.support.otlp import otlp_sink
from tests.support.stacks import eventually, handles

SPANS_A_RUN = 2 + 2 * STEPS
UNSENT = (
    "select (select max(position) from events) - position from subscribers where name = 'traces'"
)


def measure(bench):
    run, plain, traced = chain(bench, STEPS), [], []
    with otlp_sink() as sink:
        exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url, "NO_PROXY": "127.0.0.1"}
        for number in range(bench.rounds):
            # The log grows from round to round, so neither always goes first.
            for rounds, variables in [(plain, {}), (traced, exporting)][:: -1 if number % 2 else 1]:
                bench.cli.json("up", "--restart", **variables)
                rounds.append(_round(bench, run))
        bench.cli.json("up", "--restart")
        assert len(sink.spans()) == bench.rounds * (WARM_UP_RUNS + RUNS) * SPANS_A_RUN
    (rates, cpu, share, _), (traced_rates, traced_cpu, traced_share, delays) = (
        zip(*rounds, strict=True) for rounds in (plain, traced)
    )
    bench.figure("Without tracing", rates, "steps/s")
    bench.figure("Exporting every span", traced_rates, "steps/s")
    lost = 100 * (1 - median(traced_rates) / median(rates))
    bench.figure("The throughput that exporting costs", [lost], "%", at_most=15)
    bench.figure("The stack's CPU time for a step, without tracing", cpu, "ms")
    bench.figure("The stack's CPU time for a step, exporting", traced_cpu, "ms")
    bench.figure("The projector's share of that, without tracing", share, "%")
    bench.figure("The projector's share of that, exporting", traced_share, "%")
    bench.figure("The last span is sent after the last run has ended", delays, "s")


def _round(bench, run):
    timed(bench, run, WARM_UP_RUNS, AT_ONCE)
    before = bench.cpu_seconds(bench.processes())
    rate = RUNS * STEPS / timed(bench, run, RUNS, AT_ONCE)
    ended = time.perf_counter()
    eventually(lambda: not bench.cli.sql(UNSENT))
    delay = time.perf_counter() - ended
    after = bench.cpu_seconds(bench.processes())
    used = {process: seconds - before.get(process, 0) for process, seconds in after.items()}
    [projector], cpu = handles(bench.cli.json("status"), "projector"), sum(used.values())
    return rate, 1000 * cpu / (RUNS * STEPS), 100 * used[projector] / cpu, delay
