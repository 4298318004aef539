"""Measure Relay, through the public SDK and every service, beside DBOS and Agent Relay."""

import argparse
import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.bench import (
    agents,
    archives,
    console,
    events,
    flows,
    long_runs,
    planrelay,
    scripts,
    soak,
    tracing,
)
from tests.bench.figures import Bench
from tests.support.stacks import scratch_cli

PARTS = {
    "idle": flows.idle_memory,
    "throughput": flows.throughput,
    "scripts": scripts.measure,
    "long-chain": flows.long_chain,
    "large-map": long_runs.large_map,
    "paused": long_runs.paused_runs,
    "recovery": flows.recovery,
    "agents": agents.measure,
    "planrelay": planrelay.measure,
    "events": events.measure,
    "tracing": tracing.measure,
    "console": console.measure,
    "archives": archives.measure,
    "soak": soak.measure,
}


def stolen_since(before):
    """On a virtual machine, much of it makes every time too long."""
    spent = {
        name: now - getattr(before, name) for name, now in psutil.cpu_times()._asdict().items()
    }
    stolen = spent.get("steal", 0)
    return stolen / (stolen + spent["user"] + spent["system"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"By default all: {', '.join(PARTS)}.")
    parser.add_argument(
        "--peers-python",
        default=".venv-peers/bin/python",
        help="An interpreter that has the peers.",
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"There is no part {min(unknown)!r}. Choose from {', '.join(PARTS)}.")
    print(f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}.")
    print(f"Each figure is the median of {args.rounds} rounds, with their range.\n")
    for name in [name for name in os.environ if name.startswith("RELAY_")]:
        del os.environ[name]
    with TemporaryDirectory() as folder, scratch_cli(Path(folder)) as cli:
        os.environ["RELAY_HOME"] = str(cli.home.path)
        cli.json("up")
        assert (cli.sql("show fsync"), cli.sql("show synchronous_commit")) == ("on", "on")
        bench = Bench(cli, Path(folder), args.peers_python, args.rounds)
        for name in args.parts or PARTS:
            before = psutil.cpu_times()
            PARTS[name](bench)
            print(f"The host withheld {stolen_since(before):.0%} of the CPU time asked for.\n")
    sys.exit(f"Missed: {'; '.join(bench.missed)}" if bench.missed else 0)


main()
